"""An ontology's terms and their parents, from an OBO file."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tasksets.common.errors import InputError
from tasksets.common.options import AnyPath
from tasksets.common.text import read_text

MOST_BYTES = 2**29
_TAG = re.compile(r"^(id|name|is_a|alt_id|is_obsolete|replaced_by): *(.*?) *$", re.MULTILINE)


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


def read_ontology(path: AnyPath) -> Ontology:
    """Read an OBO file, such as the Human Phenotype Ontology's `hp.obo`."""
    header, *stanzas = re.split(r"^\[", read_text(Path(path).expanduser(), MOST_BYTES), flags=re.MULTILINE)
    terms = [tags for stanza in stanzas if stanza.startswith("Term]") and (tags := _tags(stanza))["id"]]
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
        if value:
            # An id may be followed by {qualifiers} and a "! comment".
            tags[tag].append(re.sub(r"\\(.)", r"\1", value) if tag == "name" else value.split()[0])
    return tags
