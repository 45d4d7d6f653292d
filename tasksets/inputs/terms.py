"""Sets of ontology terms as inputs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.cache import unordered_digest
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.base import Draft, Rows, Schema, existing, is_path
from tasksets.inputs.lists import ListSource
from tasksets.inputs.schema import claimed, settle_roles
from tasksets.sheets.annotations import is_annotations, read_annotations
from tasksets.sheets.columns import Roles, loose, matching
from tasksets.sheets.ontology import Ontology, read_ontology
from tasksets.sheets.phenopackets import holds_packets, read_packets
from tasksets.sheets.sheet import Sheet, is_sheet
from tasksets.sheets.terms import parse_terms, sheet_signs, terms_column

# Among 10,580 published patients, those of different papers had up to 8 terms all alike.
_TERMS_TO_TELL = 10
_GENES = re.compile(r"(candidate)?gene(s|symbols?|panel|list)?")
_NOT_SIGNS = "outside the phenotypic abnormalities, which HPO's profiles do not use"
_NOT_FOR_TERMS = ("features", "categories", "path", "files", "mask", "question", "series")


@dataclass(frozen=True, eq=False, repr=False)
class Terms(ListSource):
    """Each patient's or disease's `Signs`, with the ids as written; `ontology.aliases` gives their current ids.

    Attributes:
        release: That of the annotations, where these are diseases' profiles.
    """

    kind = "terms"
    column: str = "terms"
    ontology: Ontology | None = None
    release: str = ""

    def load(self, row: int) -> tuple[str, ...]:
        """The observed ids."""
        return self.items[row].observed

    @property
    def schema(self) -> "TermsSchema":
        return TermsSchema(self.column, self.ontology)

    def blank(self, rows: Rows) -> NDArray[np.bool_]:
        return np.array([not self.load(row) for row in rows], bool)

    def keys(self, rows: Rows) -> list[str]:
        return [unordered_digest(signs.written) for signs in self.at(rows)]

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of the observed terms alone, since a copy may come without the excluded ones."""
        return [unordered_digest(terms) if len(terms) >= _TERMS_TO_TELL else None for terms in map(self.load, rows)]

    def concatenate(self, sources: Sequence["Terms"]) -> "Terms":
        ontologies = [source.ontology for source in sources if source.ontology]
        if any(ontology.ids != ontologies[0].ids for ontology in ontologies):
            raise InputError("The cohorts were read with different ontologies. Give each the same ontology=.")
        signs = [each for source in sources for each in source.items]
        return Terms(signs, self.column, next(iter(ontologies), None), max(source.release for source in sources))

    def notes(self) -> dict[str, str]:
        known = self.ontology
        notes = {"ontology": f"{known.version} ({len(known.ids):,} terms)" if known else "none given"}
        return notes | ({"annotations": self.release} if self.release else {})

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        columns = {"terms": ["|".join(signs.written) for signs in self.at(rows)]}
        if self.ontology:
            names = self.ontology.name_by_id
            columns["term names"] = ["; ".join(names.get(term, term) for term in self.load(row)) for row in rows]
        return columns

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"terms": "terms"}


@register(Terms.kind)
@dataclass(frozen=True)
class TermsSchema(Schema):
    """Reads phenopackets, lists of terms, and sheets that have the `column`, or another that is called like it.

    The `ontology` gives names their ids. It is saved by the encoder, which hands it back.
    """

    default_encoder = "terms"
    noun, description = "term list", "ontology terms"
    turn, baggable = 3, False
    keywords = ("terms",)
    column: str = "terms"
    ontology: Ontology | None = field(default=None, compare=False)

    @property
    def fields(self) -> dict[str, str]:
        return {self.column: "text"}

    @property
    def reading_defaults(self) -> dict[str, Any]:
        return {"ontology": self.ontology}

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "settings": {"column": self.column}}

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if (column := terms_column(sheet, roles, options)) is None:
            return None
        settle_roles(roles, options)
        options.refuse("terms", *_NOT_FOR_TERMS)
        return _labelled(cls(column, _ontology(options))._of_sheet(sheet, column, options), sheet, roles.taken)

    @classmethod
    def claim_path(cls, path: Path, options: Options) -> Draft | None:
        if is_annotations(path):
            return annotations_draft(path, options)
        holds = path.suffix.lower() == ".json" or (path.is_dir() and holds_packets(path))
        return packets_draft(path, options) if holds else None

    def read(self, x: Any, options: Options) -> Draft:
        items = self.items(x)
        if any(map(_is_file, items)) or not any(map(self._is_terms, items)):
            draft = Draft.joined(self._file(item, options) for item in items)
        else:
            cells = ["|".join(map(str, each)) if pd.api.types.is_list_like(each) else str(each) for each in items]
            signs = parse_terms(enumerate(cells), "the inputs", self.ontology)
            # A flat list of single terms is one patient's, as one term is hardly a patient.
            single = all(len(each.written) < 2 and not each.disputed for each in signs)
            if single and all(isinstance(item, str) and not re.search(r"[|;\n]", item) for item in items):
                signs = parse_terms([(0, "|".join(cells))], "the inputs", self.ontology)
            draft = Draft.bare(Terms(signs, self.column, self.ontology))
        assert isinstance(draft.source, Terms)
        draft.notes += _notes(draft.source)
        return draft

    def _is_terms(self, item: Any) -> bool:
        """Whether an item is terms, perhaps misspelt. Text that is like no id or name is a mistyped path."""
        if not isinstance(item, str) or re.search("[:|;,]", item.removeprefix(os.path.splitdrive(item)[0])):
            return True
        known = self.ontology
        return known is not None and (item.strip().casefold() in known.id_by_name or bool(known.nearest(item)))

    def _file(self, item: Any, options: Options) -> Draft:
        if is_path(item) and not is_sheet(path := existing(item)):
            sheet, column = read_packets(path, options.encoding), "terms"
        else:
            sheet, column = self.sheet(item, options, [self.column]), options.terms or self.column
            if not matching(column, sheet.cells):
                column = Roles(sheet.cells, sheet.name, options).settle("terms") or column
        return Draft.unlabelled(self._of_sheet(sheet, column, options), sheet, options)

    def _of_sheet(self, sheet: Sheet, column: str, options: Options) -> Terms:
        """The terms in a column. Any column of genes gets the name "genes", and a note that it is not scored."""
        signs = sheet_signs(sheet, self.cells(sheet, column), options, self.ontology)
        if found := [name for name in sheet.cells if _GENES.fullmatch(loose(name))]:
            sheet.cells["genes"] = sheet.text(found[0])
            sheet.notes.append(
                f'The column "{found[0]}" takes no part in the scores. To rank only the diseases of each row\'s genes, '
                "give rank HPO's genes_to_disease.txt as genes=."
            )
        return Terms(signs, self.column, self.ontology)


def packets_draft(path: Path, options: Options) -> Draft:
    """A phenopacket's file, or a folder of them."""
    sheet = read_packets(path, options.encoding)
    return claimed(sheet, replace(options, terms="terms", label=options.label or "label"))


def annotations_draft(path: Path, options: Options) -> Draft:
    """HPO's `phenotype.hpoa`, with a row for each disease."""
    options.refuse("HPO's annotations", *_NOT_FOR_TERMS)
    sheet, signs, release = read_annotations(path)
    source = Terms(signs, ontology=_ontology(options), release=release)
    return _labelled(source, sheet, {"label": "label", "patient": "disease_id"})


def _labelled(source: Terms, sheet: Sheet, columns: dict[str, str]) -> Draft:
    """The draft of a sheet's terms, with the notes on them. An ontology that has none of the terms is refused."""
    used = {term for signs in source.items for term in signs.observed}
    if source.ontology and used and used.isdisjoint(source.ontology.name_by_id):
        raise InputError(f"The ontology has none of the terms of {sheet.name}, such as {listed(sorted(used)[:3])}.")
    return Draft(source, sheet.cells, sheet.name, columns, notes=[*sheet.notes, *_notes(source)])


def _ontology(options: Options) -> Ontology | None:
    given = options.ontology
    return given if isinstance(given, Ontology | None) else read_ontology(given)


def _is_file(item: Any) -> bool:
    return os.path.exists(item) if isinstance(item, str) else isinstance(item, os.PathLike | pd.DataFrame)  # noqa: PTH110


def _notes(source: Terms) -> Iterator[str]:
    """The notes on the terms that will not count as they are written."""
    if bare := sum(not signs.observed for signs in source.items):
        yield f"{counted(bare, 'row')} with no observed term."
    if disputed := sorted({term for signs in source.items for term in signs.disputed}):
        yield f"Given as both observed and excluded, and counted as observed: {listed(disputed, 5)}."
    if (ontology := source.ontology) is None:
        return
    kinds, not_signs = defaultdict(list), set(ontology.not_signs)
    for term in sorted({term for signs in source.items for term in signs.observed + signs.excluded}):
        if term in ontology.aliases:
            kinds["replaced"].append(f"{term} by {ontology.described(ontology.aliases[term])}")
        elif term in ontology.retired:
            others = " or ".join(map(ontology.described, ontology.retired[term]))
            kinds["obsolete"].append(f"{term}, for which consider {others}" if others else term)
        elif term not in ontology.name_by_id:
            kinds["not in the ontology"].append(term)
        elif term in not_signs:
            kinds[_NOT_SIGNS].append(ontology.described(term))
    for kind, terms in kinds.items():
        yield f"{counted(len(terms), 'term')} {kind}: {listed(terms, 5)}."
