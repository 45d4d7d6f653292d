"""An ontology's terms and their parents, from an OBO file."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tasksets.common.errors import InputError
from tasksets.common.options import AnyPath
from tasksets.common.text import read_text

MOST_BYTES = 2**29
_TAG = re.compile(r"^[ \t]*(id|name|is_a|alt_id|is_obsolete|replaced_by):(.*)$", re.MULTILINE)
# A value ends before its {qualifiers} and its "! comment", unless a backslash escapes their marks.
_VALUE = re.compile(r'((?:\\.|[^\\!])*?)(?:\{(?:"(?:\\.|[^"\\])*"|\\.|[^"{}\\])*\}\s*)?(?:!.*|\\)?')
_SPACES = {"n": " ", "t": " ", "W": " "}


@dataclass(frozen=True, repr=False)
class Ontology:
    """Plain lists and text, so that an encoder can save it as JSON.

    Attributes:
        ids: The live terms.
        names: The name of each.
        parents: For each, the places in `ids` of the terms that it is a kind of.
        aliases: The live id for each alternative or replaced one.
        version: The release, where the file states one.
    """

    ids: list[str]
    names: list[str]
    parents: list[list[int]]
    aliases: dict[str, str]
    version: str = ""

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
    merged: dict[str, dict[str, list[str]]] = {}
    for tags in (_tags(stanza) for stanza in stanzas if stanza.startswith("Term]")):
        # Stanzas with one id describe one term.
        if tags["id"] and (first := merged.setdefault(tags["id"][0], tags)) is not tags:
            for tag, values in tags.items():
                first[tag] = list(dict.fromkeys(first[tag] + values))
    terms = merged.values()
    live = {term["id"][0]: term for term in terms if term["is_obsolete"] != ["true"]}
    if not live:
        raise InputError(f'"{path}" holds no terms. Give ontology= a file in OBO format, such as hp.obo.')
    pointers = {old: term["id"][0] for term in terms for old in term["alt_id"]}
    pointers |= {term["id"][0]: term["replaced_by"][0] for term in terms if term["replaced_by"]}

    def current(term: str) -> str:
        seen = set()
        while term not in live and term in pointers and term not in seen:
            seen.add(term)
            term = pointers[term]
        return term

    places = {term: place for place, term in enumerate(live)}
    version = re.search(r"^data-version: *(\S+)", header, re.MULTILINE)
    return Ontology(
        ids=list(live),
        names=[next(iter(tags["name"]), term) for term, tags in live.items()],
        parents=[[places[up] for up in map(current, tags["is_a"]) if up in places] for tags in live.values()],
        aliases={old: current(old) for old in pointers if old not in live and current(old) in live},
        version=version[1] if version else "",
    )


def _tags(stanza: str) -> dict[str, list[str]]:
    tags = defaultdict(list)
    for tag, value in _TAG.findall(stanza):
        if tag == "name":
            whole = _VALUE.fullmatch(value.strip()) if set(value) & set("{!") else None
            value = re.sub(r"\\(.)", lambda mark: _SPACES.get(mark[1], mark[1]), whole[1] if whole else value).strip()
        else:
            value = term_id(re.split(r"[\s!{]", value.strip(), maxsplit=1)[0])
        if value:
            tags[tag].append(value)
    return tags
