"""Sets of ontology terms as inputs."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.base import Rows, Source
from tasksets.inputs.schema import Draft, Schema, claimed, existing, is_path, settle_roles
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.ontology import Ontology, read_ontology
from tasksets.sheets.phenopackets import holds_packets, read_packets
from tasksets.sheets.sheet import Sheet, is_sheet
from tasksets.sheets.terms import parse_terms, terms_column

# Among 10,580 published patients, those of different papers had up to 8 terms all alike.
_TERMS_TO_TELL = 10


class Terms(Source):
    """The ids of the terms observed in each patient, as written; `ontology.aliases` gives their current ids."""

    kind = "terms"

    def __init__(
        self, terms: Sequence[tuple[str, ...]], column: str = "terms", ontology: Ontology | None = None
    ) -> None:
        self.terms, self.column, self.ontology = list(terms), column, ontology

    def __len__(self) -> int:
        return len(self.terms)

    def load(self, row: int) -> tuple[str, ...]:
        return self.terms[row]

    @property
    def schema(self) -> "TermsSchema":
        return TermsSchema(self.column)

    def take(self, rows: Rows) -> "Terms":
        return Terms([self.terms[row] for row in rows], self.column, self.ontology)

    def keys(self, rows: Rows) -> list[str]:
        return [hashlib.sha256("|".join(sorted(self.terms[row])).encode()).hexdigest()[:32] for row in rows]

    def identities(self, rows: Rows) -> list[str | None]:
        pairs = zip(rows, self.keys(rows), strict=True)
        return [key if len(self.terms[row]) >= _TERMS_TO_TELL else None for row, key in pairs]

    def concatenate(self, sources: Sequence["Terms"]) -> "Terms":
        ontologies = [source.ontology for source in sources if source.ontology]
        if any(ontology != ontologies[0] for ontology in ontologies):
            raise InputError("The cohorts were read with different ontologies. Give each the same ontology=.")
        return Terms([terms for source in sources for terms in source.terms], self.column, next(iter(ontologies), None))

    def notes(self) -> dict[str, str]:
        known = self.ontology
        return {"ontology": f"{known.version} ({len(known.ids):,} terms)" if known else "none given"}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        columns = {"terms": ["|".join(self.terms[row]) for row in rows]}
        if self.ontology:
            names = dict(zip(self.ontology.ids, self.ontology.names, strict=True))
            columns["term names"] = ["; ".join(names.get(term, term) for term in self.terms[row]) for row in rows]
        return columns

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"terms": "terms"}


@register(Terms.kind)
@dataclass(frozen=True)
class TermsSchema(Schema):
    """Reads phenopackets, lists of ids, and sheets that have the `column`, or another that is called like it."""

    default_encoder = "terms"
    noun, description = "term list", "ontology terms"
    turn, baggable = 3, False
    column: str = "terms"

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if (column := terms_column(sheet, roles, options)) is None:
            return None
        settle_roles(roles, options)
        options.refuse("terms", "features", "categories", "path", "files", "mask", "question", "series")
        ontology = read_ontology(options.ontology) if options.ontology else None
        source = Terms(parse_terms(sheet.text(column), sheet.name, ontology), column, ontology)
        sheet.notes += _check(source, sheet.name)
        return Draft.of(source, sheet, roles)

    @classmethod
    def claim_path(cls, path: Path, options: Options) -> Draft | None:
        holds = path.suffix.lower() == ".json" or (path.is_dir() and holds_packets(path))
        return packets_draft(path, options) if holds else None

    def read(self, x: Any, options: Options) -> Draft:
        if any(map(_is_file, items := self.items(x))):
            return Draft.joined(self._file(item, options) for item in items)
        # A flat list of single ids is one patient's, as one term is hardly a patient.
        flat = all(isinstance(item, str) and item.count(":") == 1 for item in items)
        cells = [item if isinstance(item, str) else "|".join(map(str, item)) for item in ([items] if flat else items)]
        return Draft.bare(Terms(parse_terms(pd.Series(cells, dtype="str"), "the inputs"), self.column))

    def _file(self, item: Any, options: Options) -> Draft:
        if is_path(item) and not is_sheet(path := existing(item)):
            sheet, column = read_packets([path], options.encoding), "terms"
        else:
            sheet, column = self.sheet(item, options, [self.column]), options.terms or self.column
            if not matching(column, sheet.cells.columns):
                column = Roles(sheet.cells, sheet.name, options).settle("terms") or column
        return Draft.unlabelled(Terms(parse_terms(self.cells(sheet, column), sheet.name), self.column), sheet, options)


def packets_draft(path: Path, options: Options) -> Draft:
    """A phenopacket's file, or a folder of them."""
    sheet = read_packets([path], options.encoding)
    return claimed(sheet, replace(options, terms="terms", label=options.label or "label"))


def _is_file(item: Any) -> bool:
    if isinstance(item, str):
        return ":" not in item.removeprefix(os.path.splitdrive(item)[0]) or os.path.exists(item)  # noqa: PTH110
    return isinstance(item, os.PathLike | pd.DataFrame)


def _check(source: Terms, name: str) -> list[str]:
    """Notes on the terms that will count for nothing."""
    notes = []
    if bare := sum(not terms for terms in source.terms):
        notes.append(f"{counted(bare, 'row')} with no observed term.")
    if source.ontology:
        used = set().union(*source.terms)
        strangers = sorted(used - set(source.ontology.ids) - set(source.ontology.aliases))
        if used and len(strangers) == len(used):
            raise InputError(f"The ontology has none of the terms of {name}, such as {listed(strangers[:3])}.")
        if strangers:
            notes.append(f"{counted(len(strangers), 'term')} not in the ontology: {listed(strangers, 5)}.")
    return notes
