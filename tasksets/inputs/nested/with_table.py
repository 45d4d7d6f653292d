"""Pictures, recordings, notes or slides together with columns of their sheet, as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.formats import SUFFIXES
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.base import SCHEMAS, Draft, PictureSource, Rows, Schema, described, is_path
from tasksets.inputs.features import read_features
from tasksets.inputs.nested.pairs import Pairs
from tasksets.inputs.pictures import PictureSchema
from tasksets.inputs.schema import schemas_for, settle_roles
from tasksets.inputs.table import TableRows, TableSchema
from tasksets.inputs.volumes import as_volumes
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet, is_sheet
from tasksets.sheets.values import ColumnType


class WithTableRows(Pairs):
    """Inputs of another kind, with a row of a table beside each."""

    kind = "with-table"
    beside: TableRows

    @property
    def schema(self) -> "WithTableSchema":
        return WithTableSchema(self.beside.columns, self.inputs.schema, self.beside.schema.counts)

    def conformed(self, schema: Schema, keep: bool = False) -> "WithTableRows":
        if not isinstance(schema, WithTableSchema):
            return self
        columns = self.beside.conformed(schema.table, keep)
        return WithTableRows(self.inputs.conformed(schema.inner), columns)

    def notes(self) -> dict[str, str]:
        return {"inputs": described(self.inputs.kind)} | self.inputs.notes() | self.beside.notes()

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        cells = self.beside.to_sheet(rows)
        return self.inputs.to_sheet(rows) | {name: cells[name] for name in self.beside.columns}

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        of_table = self.beside.sheet_options([])
        del of_table["kind"]
        return of_table | self.inputs.sheet_options(header)

    def as_pictures(self, what: str = "This encoder's inputs") -> PictureSource:
        raise InputError(f"{what} need pictures alone, and these have columns too. Leave out features=.")


@register(WithTableRows.kind)
@dataclass(frozen=True)
class WithTableSchema(Schema):
    """Reads sheets, DataFrames and dicts that have the `inner` kind's inputs and these `columns`."""

    default_encoder = "with-table"
    noun, description = "sample", "inputs with columns"
    turn, baggable = -1, False
    columns: dict[str, ColumnType]
    inner: Schema
    counts: list[str] = field(default_factory=list)

    @property
    def table(self) -> TableSchema:
        return TableSchema(self.columns, self.counts)

    @property
    def fields(self) -> dict[str, str]:
        return self.inner.fields | self.columns

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if not roles.features or options.terms:
            return None
        kind = None if options.kind == WithTableRows.kind else options.kind
        apart = replace(options, kind=kind, features=(), categories=(), ignore=options.ignore + options.features)
        own = Roles(sheet.cells, sheet.name, apart)
        drafts = (each.claim(sheet, own, apart) for each in schemas_for(apart) if each.turn <= PictureSchema.turn)
        try:
            draft = next(filter(None, drafts), None)
        except InputError as error:
            if options.kind or options.path or options.files or options.text:
                raise
            suffixes = SUFFIXES + tuple(suffix for schema in SCHEMAS.values() for suffix in schema.suffixes)
            if any(str(cell).lower().endswith(suffixes) for cell in sheet.cells.iloc[0]):
                raise InputError(f'{error} To use the columns alone, add kind="table".') from error
            # A table may well have a column called "file" or "image".
            sheet.notes.append("No column was found to name pictures, so the features are used alone. Else give path=.")
            return None
        if draft is None:
            return None
        if not draft.source.schema.baggable or options.bag:
            options.refuse("bags" if options.bag else described(draft.source.kind), "features")
        roles.taken = draft.columns = own.taken
        settle_roles(roles, options)
        columns = TableRows(*read_features(replace(sheet, cells=draft.table), roles, options), roles.features)
        return replace(draft, source=WithTableRows(as_volumes(draft.source, kind), columns))

    def read(self, x: Any, options: Options) -> Draft:
        items = self.items(x.to_dict() if isinstance(x, pd.Series) else x)
        if not all(isinstance(item, pd.DataFrame) or (is_path(item) and is_sheet(Path(item))) for item in items):
            raise InputError(
                f"This model takes {self.inner.description} with the columns {listed(self.columns)}. Give a sheet or a "
                "DataFrame of both, with empty cells where a value is unknown."
            )
        return Draft.joined(self._rows(item, options) for item in items)

    def _rows(self, item: Any, options: Options) -> Draft:
        draft, sheet = self.inner.read(item, options), self.sheet(item, options, list(self.columns))
        # A row that is joined to a PACS export may give several inputs, or none.
        joined = replace(sheet, cells=draft.table) if options.files else sheet
        source = WithTableRows(draft.source, self.table.rows_of(joined, options))
        return replace(draft, source=source, notes=list(dict.fromkeys(draft.notes + sheet.notes)))
