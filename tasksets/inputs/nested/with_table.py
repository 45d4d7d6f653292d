"""Pictures, recordings, notes or slides together with columns of their sheet, as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError, listed
from tasksets.common.formats import SUFFIXES
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.base import SCHEMAS, Draft, PictureSource, Rows, Schema, Source, described, is_path
from tasksets.inputs.features import read_features
from tasksets.inputs.pictures import PictureSchema
from tasksets.inputs.schema import schemas_for, settle_roles
from tasksets.inputs.table import TableRows, TableSchema
from tasksets.inputs.volumes import as_volumes
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet, is_sheet
from tasksets.sheets.values import ColumnType


class WithTableRows(Source):
    """A row of `columns` for each input of `inputs`."""

    kind = "with-table"

    def __init__(self, inputs: Source, columns: TableRows) -> None:
        self.inputs, self.columns = inputs, columns

    def __len__(self) -> int:
        return len(self.inputs)

    def load(self, row: int) -> tuple[Any, pd.Series]:
        return self.inputs.load(row), self.columns.load(row)

    @property
    def schema(self) -> "WithTableSchema":
        return WithTableSchema(self.columns.columns, self.inputs.schema)

    def take(self, rows: Rows) -> "WithTableRows":
        return WithTableRows(self.inputs.take(rows), self.columns.take(rows))

    def concatenate(self, sources: Sequence["WithTableRows"]) -> "WithTableRows":
        inputs = self.inputs.joined([source.inputs for source in sources[1:]])
        return WithTableRows(inputs, self.columns.concatenate([source.columns for source in sources]))

    def conformed(self, schema: Schema, keep: bool = False) -> "WithTableRows":
        if not isinstance(schema, WithTableSchema):
            return self
        return WithTableRows(
            self.inputs.conformed(schema.inner), self.columns.conformed(TableSchema(schema.columns), keep)
        )

    def keys(self, rows: Rows) -> list[str]:
        pairs = zip(self.inputs.keys(rows), self.columns.keys(rows), strict=True)
        return [digest_of(" ".join(pair)) for pair in pairs]

    def identities(self, rows: Rows) -> list[str | None]:
        """Those of the inputs alone: a picture is the same one, whatever its row says."""
        return self.inputs.identities(rows)

    def notes(self) -> dict[str, str]:
        return {"inputs": described(self.inputs.kind)} | self.inputs.notes() | self.columns.notes()

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        cells = self.columns.to_sheet(rows)
        return self.inputs.to_sheet(rows) | {name: cells[name] for name in self.columns.columns}

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        of_table = self.columns.sheet_options([])
        return {name: value for name, value in of_table.items() if name != "kind"} | self.inputs.sheet_options(header)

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

    @property
    def fields(self) -> dict[str, str]:
        return self.inner.fields | self.columns

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if not roles.features or options.terms:
            return None
        apart = replace(options, features=(), categories=(), ignore=(*options.ignore, *roles.features))
        apart = replace(apart, kind=None) if options.kind == WithTableRows.kind else apart
        own = Roles(sheet.cells, sheet.name, apart)
        drafts = (each.claim(sheet, own, apart) for each in schemas_for(apart) if each.turn <= PictureSchema.turn)
        try:
            draft = next(filter(None, drafts), None)
        except InputError as error:
            if options.kind or options.path or options.files or options.text:
                raise
            if any(str(cell).lower().endswith(_suffixes()) for cell in sheet.cells.iloc[0]):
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
        frame, cells, _ = read_features(replace(sheet, cells=draft.table), roles, options)
        inputs = as_volumes(draft.source, apart.kind)
        return replace(draft, source=WithTableRows(inputs, TableRows(frame, frozenset(roles.features), cells)))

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
        source = WithTableRows(draft.source, TableSchema(self.columns).rows_of(joined, options))
        return replace(draft, source=source, notes=list(dict.fromkeys(draft.notes + sheet.notes)))


def _suffixes() -> tuple[str, ...]:
    """Those of all kinds' files."""
    return (*SUFFIXES, *(suffix for schema in SCHEMAS.values() for suffix in schema.suffixes))
