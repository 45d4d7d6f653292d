"""An ontology's terms and their parents, from an OBO file."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from tasksets.common.errors import InputError
from tasksets.common.options import AnyPath
from tasksets.common.text import read_text

MOST_BYTES = 2**29
_TAG = re.compile(r"^[ \t]*(id|name|is_a|alt_id|is_obsolete|replaced_by|consider|synonym):[ \t]*(.*)$", re.MULTILINE)
# A value ends before its {qualifiers} and its "! comment", unless a backslash escapes their marks.
_VALUE = re.compile(r'((?:\\.|[^\\!])*?)(?:\{(?:"(?:\\.|[^"\\])*"|\\.|[^"{}\\])*\}\s*)?(?:!.*|\\)?')
# Broad, narrow and related synonyms mean something else than their term.
_SYNONYM = re.compile(r'"((?:\\.|[^"\\])*)"\s+EXACT\b')
_SPACES = {"n": " ", "t": " ", "W": " "}


@dataclass(frozen=True, repr=False)
class Ontology:
    """An ontology's terms, as plain lists and text that an encoder can save as JSON.

    Attributes:
        ids: The live terms.
        names: The name of each.
        parents: For each, the indices in `ids` of the terms that it is a kind of.
        aliases: The live id for each alternative or replaced one.
        version: The release, where the file states one.
        synonyms: The live id for each exact synonym that one term alone has, and for each replaced term's name.
        retired: For each obsolete id with no replacement, the live ids that the file suggests.
        not_signs: HPO's ids that are no phenotypic abnormality, such as modes of inheritance. An encoder fills it in.
    """

    ids: list[str]
    names: list[str]
    parents: list[list[int]]
    aliases: dict[str, str]
    version: str = ""
    synonyms: dict[str, str] = field(default_factory=dict)
    retired: dict[str, list[str]] = field(default_factory=dict)
    not_signs: list[str] = field(default_factory=list)

    @cached_property
    def name_by_id(self) -> dict[str, str]:
        names = dict(zip(self.ids, self.names, strict=True))
        return names | {old: names[new] for old, new in self.aliases.items()}

    @cached_property
    def id_by_name(self) -> dict[str, str]:
        """The id for each name and synonym, in lower case."""
        return self.synonyms | dict(zip(map(str.casefold, self.names), self.ids, strict=True))

    def described(self, term: str) -> str:
        return f"{self.name_by_id[term]} ({term})"

    def nearest(self, name: str) -> list[str]:
        """Up to three terms that are spelled like `name`."""
        close = difflib.get_close_matches(name.casefold(), self.id_by_name, n=6, cutoff=0.7)
        return list(dict.fromkeys(self.described(self.id_by_name[each]) for each in close))[:3]

    def completions(self, typed: str) -> list[tuple[str, str]]:
        """The id and the name of ten terms that a user who has typed this may mean, the likeliest first.

        Each typed word must start a word of a term's name or synonym. Names that start with the text come first.
        """
        if (term := term_id(typed)) in self.name_by_id:
            return [(term, self.name_by_id[term])]
        words = typed.casefold().split()
        starts = [re.compile(rf"\b{re.escape(word)}") for word in words]
        names = [name for name in self.id_by_name if words and all(start.search(name) for start in starts)]
        names.sort(key=lambda name: (not name.startswith(" ".join(words)), len(name), name))
        terms = list(dict.fromkeys(map(self.id_by_name.__getitem__, names)))
        return [(term, self.name_by_id[term]) for term in terms[:10]]

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, and every copy of an encoder holds it.

    def __repr__(self) -> str:
        return f"<Ontology {self.version}: {len(self.ids)} terms>"


def term_id(text: str) -> str:
    """An id with its prefix in capitals, since Orphanet:558 and ORPHANET:558 are one term."""
    prefix, colon, local = text.strip().partition(":")
    return f"{prefix.upper()}:{local}" if colon else prefix


def read_ontology(path: AnyPath) -> Ontology:
    """Read an OBO file, such as the Human Phenotype Ontology's `hp.obo`."""
    text = read_text(Path(path).expanduser(), MOST_BYTES)
    header, *stanzas = re.split(r"^[ \t]*\[", text, flags=re.MULTILINE)
    merged: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for lines in (list(_tags(stanza)) for stanza in stanzas if stanza.startswith("Term]")):
        if term := dict(lines).get("id"):
            for tag, value in lines:  # Stanzas with one id describe one term.
                if value not in (values := merged[term][tag]):
                    values.append(value)
    live = {term: tags for term, tags in merged.items() if "true" not in tags["is_obsolete"]}
    if not live:
        raise InputError(f'"{path}" holds no terms. Give ontology= a file in OBO format, such as hp.obo.')
    pointers = {old: term for term, tags in merged.items() for old in tags["alt_id"]}
    pointers |= {term: new for term, tags in merged.items() for new in tags["replaced_by"][:1]}

    def current(term: str) -> str:
        seen = set()
        while term not in live and term in pointers and term not in seen:
            seen.add(term)
            term = pointers[term]
        return term

    indices = {term: index for index, term in enumerate(live)}
    meanings = defaultdict(set)
    for term, tags in merged.items():
        old_names = [name.removeprefix("obsolete ") for name in tags["name"] if term not in live]
        for name in tags["synonym"] + old_names if current(term) in live else ():
            meanings[name.casefold()].add(current(term))
    version = re.search(r"^data-version: *(\S+)", header, re.MULTILINE)
    return Ontology(
        ids=list(live),
        names=[next(iter(tags["name"]), term) for term, tags in live.items()],
        parents=[[indices[up] for up in map(current, tags["is_a"]) if up in indices] for tags in live.values()],
        aliases={old: current(old) for old in pointers if old not in live and current(old) in live},
        version=version[1] if version else "",
        synonyms={name: min(ids) for name, ids in meanings.items() if len(ids) == 1},
        retired={
            term: [other for other in map(current, tags["consider"]) if other in live]
            for term, tags in merged.items()
            if current(term) not in live
        },
    )


def _tags(stanza: str) -> Iterator[tuple[str, str]]:
    for tag, value in _TAG.findall(stanza):
        if tag == "name":
            whole = _VALUE.fullmatch(value.strip()) if set(value) & set("{!") else None
            value = _unescaped(whole[1] if whole else value)
        elif tag == "synonym":
            value = _unescaped(exact[1]) if (exact := _SYNONYM.match(value)) else ""
        else:
            value = term_id(re.split(r"[\s!{]", value)[0])
        if value:
            yield tag, value


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda mark: _SPACES.get(mark[1], mark[1]), text).strip()
