"""Sets of ontology terms as inputs."""

import os
import re
from collections.abc import Sequence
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
from tasksets.inputs.base import Draft, Rows, Schema, Source, existing, is_path
from tasksets.inputs.schema import claimed, settle_roles
from tasksets.sheets.annotations import is_annotations, read_annotations
from tasksets.sheets.columns import Roles, loose, matching
from tasksets.sheets.ontology import Ontology, read_ontology
from tasksets.sheets.phenopackets import holds_packets, read_packets
from tasksets.sheets.sheet import Sheet, is_sheet
from tasksets.sheets.terms import Signs, parse_terms, sheet_signs, terms_column

# Among 10,580 published patients, those of different papers had up to 8 terms all alike.
_TERMS_TO_TELL = 10
_GENES = re.compile(r"(candidate)?gene(s|symbols?|panel|list)?")
_NOT_FOR_TERMS = ("features", "categories", "path", "files", "mask", "question", "series")


class Terms(Source):
    """Each patient's or disease's `Signs`, with the ids as written; `ontology.aliases` gives their current ids.

    Attributes:
        terms: The observed ids alone.
        release: That of the annotations, where these are diseases' profiles.
    """

    kind = "terms"

    def __init__(
        self, signs: Sequence[Signs], column: str = "terms", ontology: Ontology | None = None, release: str = ""
    ) -> None:
        self.signs, self.column, self.ontology, self.release = list(signs), column, ontology, release
        self.terms = [each.observed for each in signs]

    def __len__(self) -> int:
        return len(self.terms)

    def load(self, row: int) -> tuple[str, ...]:
        return self.terms[row]

    @property
    def schema(self) -> "TermsSchema":
        return TermsSchema(self.column, self.ontology)

    def take(self, rows: Rows) -> "Terms":
        return Terms([self.signs[row] for row in rows], self.column, self.ontology, self.release)

    def blank(self, rows: Rows) -> NDArray[np.bool_]:
        return np.array([not self.terms[row] for row in rows], bool)

    def keys(self, rows: Rows) -> list[str]:
        return [unordered_digest(_written(self.signs[row])) for row in rows]

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of the observed terms alone, since a copy may come without the excluded ones."""
        return [unordered_digest(self.terms[row]) if len(self.terms[row]) >= _TERMS_TO_TELL else None for row in rows]

    def concatenate(self, sources: Sequence["Terms"]) -> "Terms":
        ontologies = [source.ontology for source in sources if source.ontology]
        if any(ontology.ids != ontologies[0].ids for ontology in ontologies):
            raise InputError("The cohorts were read with different ontologies. Give each the same ontology=.")
        signs = [each for source in sources for each in source.signs]
        return Terms(signs, self.column, next(iter(ontologies), None), max(source.release for source in sources))

    def notes(self) -> dict[str, str]:
        known = self.ontology
        notes = {"ontology": f"{known.version} ({len(known.ids):,} terms)" if known else "none given"}
        return notes | ({"annotations": self.release} if self.release else {})

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        columns = {"terms": ["|".join(_written(self.signs[row])) for row in rows]}
        if self.ontology:
            names = self.ontology.name_by_id
            columns["term names"] = ["; ".join(names.get(term, term) for term in self.terms[row]) for row in rows]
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
        ontology = _ontology(options)
        source = Terms(sheet_signs(sheet, sheet.text(column), options, ontology), column, ontology)
        sheet.notes += _check(source, sheet.name)
        _mark_genes(sheet)
        return Draft.of(source, sheet, roles)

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
            signs = parse_terms(pd.Series(cells, dtype="str"), "the inputs", self.ontology)
            # A flat list of single terms is one patient's, as one term is hardly a patient.
            single = all(len(each.observed + each.excluded + each.disputed) < 2 for each in signs)
            if single and all(isinstance(item, str) and not re.search(r"[|;\n]", item) for item in items):
                signs = parse_terms(pd.Series(["|".join(cells)], dtype="str"), "the inputs", self.ontology)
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
            sheet, column = read_packets([path], options.encoding), "terms"
        else:
            sheet, column = self.sheet(item, options, [self.column]), options.terms or self.column
            if not matching(column, sheet.cells.columns):
                column = Roles(sheet.cells, sheet.name, options).settle("terms") or column
        signs = sheet_signs(sheet, self.cells(sheet, column), options, self.ontology)
        _mark_genes(sheet)
        return Draft.unlabelled(Terms(signs, self.column, self.ontology), sheet, options)


def packets_draft(path: Path, options: Options) -> Draft:
    """A phenopacket's file, or a folder of them."""
    sheet = read_packets([path], options.encoding)
    return claimed(sheet, replace(options, terms="terms", label=options.label or "label"))


def annotations_draft(path: Path, options: Options) -> Draft:
    """HPO's `phenotype.hpoa`, with a row for each disease."""
    options.refuse("HPO's annotations", *_NOT_FOR_TERMS)
    sheet, signs, release = read_annotations(path)
    source = Terms(signs, ontology=_ontology(options), release=release)
    notes = sheet.notes + _check(source, sheet.name)
    return Draft(source, sheet.cells, sheet.name, {"label": "label", "patient": "disease_id"}, notes=notes)


def _ontology(options: Options) -> Ontology | None:
    given = options.ontology
    return given if isinstance(given, Ontology | None) else read_ontology(given)


def _mark_genes(sheet: Sheet) -> None:
    """Give a column of genes the name "genes", and say that it is not scored."""
    if found := [name for name in sheet.cells if _GENES.fullmatch(loose(name))]:
        sheet.cells = sheet.cells.assign(genes=sheet.text(found[0]))
        sheet.notes.append(
            f'The column "{found[0]}" takes no part in the scores. To rank only the diseases of each row\'s genes, '
            "give rank HPO's genes_to_disease.txt as genes=."
        )


def _is_file(item: Any) -> bool:
    return os.path.exists(item) if isinstance(item, str) else isinstance(item, os.PathLike | pd.DataFrame)  # noqa: PTH110


def _written(signs: Signs) -> list[str]:
    return [*signs.observed, *(f"NOT {term}" for term in signs.excluded)]


def _check(source: Terms, name: str) -> list[str]:
    """The notes on labelled rows. It refuses an ontology that has none of their terms."""
    used = set().union(*source.terms)
    if source.ontology and used and used.isdisjoint(source.ontology.name_by_id):
        raise InputError(f"The ontology has none of the terms of {name}, such as {listed(sorted(used)[:3])}.")
    return _notes(source)


def _notes(source: Terms) -> list[str]:
    """The notes on the terms that will not count as they are written."""
    bare = sum(not terms for terms in source.terms)
    notes = [f"{counted(bare, 'row')} with no observed term."] * bool(bare)
    if disputed := sorted({term for signs in source.signs for term in signs.disputed}):
        notes.append(f"Given as both observed and excluded, and counted as observed: {listed(disputed, 5)}.")
    if (ontology := source.ontology) is None:
        return notes
    used = sorted({term for signs in source.signs for term in signs.observed + signs.excluded})
    kinds: dict[str, list[str]] = {"not in the ontology": [], "replaced": [], "obsolete": []}
    kinds["outside the phenotypic abnormalities, which HPO's profiles do not use"] = [
        ontology.described(term) for term in sorted(set(used).intersection(ontology.not_signs))
    ]
    for term in used:
        if term in ontology.aliases:
            kinds["replaced"].append(f"{term} by {ontology.described(ontology.aliases[term])}")
        elif term in ontology.retired:
            others = " or ".join(map(ontology.described, ontology.retired[term]))
            kinds["obsolete"].append(f"{term}, for which consider {others}" if others else term)
        elif term not in ontology.name_by_id:
            kinds["not in the ontology"].append(term)
    return notes + [
        f"{counted(len(terms), 'term')} {kind}: {listed(terms, 5)}." for kind, terms in kinds.items() if terms
    ]
