"""Rows of a table as inputs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.common.text import as_strings
from tasksets.inputs.base import Draft, Rows, Schema, Source
from tasksets.inputs.features import cells_of, read_features
from tasksets.inputs.schema import settle_roles
from tasksets.sheets.columns import Roles, matching_all
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.values import DATE, DATE_COLUMN, Cells, ColumnType

# The column in which a labelling sheet names its features, so that none that the expert adds is taken for one.
_LISTED = "suggestion features"
_YEAR, _BIRTH = re.compile("(?i)year"), re.compile("(?i)birth|born|dob")
_LONGEST_CELL = 32_767  # Excel's.


class TableRows(Source):
    """Feature columns, each float64 (numbers; yes/no as 1 and 0; dates as days since 1970) or text (categories).

    Args:
        named: The columns that the user asked for in `features`. They are used even if they give the label away.
        cells: The sheet as it was written, since a few rows may look like another type than the whole column has.
        unfilled: The columns that would be features if they were not empty.
    """

    kind = "table"

    def __init__(
        self,
        frame: pd.DataFrame,
        named: frozenset[str] = frozenset(),
        cells: Cells | None = None,
        unfilled: Sequence[str] = (),
    ) -> None:
        self.frame, self.named, self.unfilled = frame, named, unfilled
        self.cells = cells or Cells(frame.reset_index(drop=True))
        self._written = self.cells.frame  # Shows how a column is spelled. Its rows need not be these.
        self._selected: tuple[object, pd.DataFrame] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def load(self, row: int) -> pd.Series:
        return self.frame.iloc[row]

    @cached_property
    def schema(self) -> "TableSchema":
        return TableSchema(self.columns)

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The type of each feature."""
        return column_types(self.frame)

    def select(self, rows: Rows, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        """These rows of the named columns, in the named types, whatever this sheet alone would have suggested."""
        selected, wanted = self._selected, list(columns.items())
        if selected is None or selected[0] != wanted:
            selected = self._selected = wanted, self._typed(columns)
        return selected[1].iloc[rows].reset_index(drop=True)

    def _typed(self, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        found = matching_all(columns, self.cells.frame.columns.tolist())
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The model needs the column{'s' * (len(missing) > 1)} {listed(missing)}, not found among the features "
                f"of {self.cells.name}. Add each, with empty cells where the value is unknown."
            )
        own, types = self.columns, {str(column): columns[name] for name, column in found.items()}
        ready = [column for column, kind in types.items() if own.get(column) == kind]
        typed = self.frame[ready].reset_index(drop=True)
        if rest := {column: kind for column, kind in types.items() if own.get(column) != kind}:
            typed = pd.concat([typed, self.cells.typed(rest).reset_index(drop=True)], axis="columns")
        return typed[list(found.values())].set_axis(list(found), axis="columns")

    def take(self, rows: Rows) -> "TableRows":
        cells = replace(self.cells, frame=self.cells.frame.iloc[rows])
        if not cells.frame.index.is_unique:
            cells.frame = cells.frame.reset_index(drop=True)
        return TableRows(self.frame.iloc[rows].reset_index(drop=True), self.named, cells, self.unfilled)

    def concatenate(self, sources: Sequence["TableRows"]) -> "TableRows":
        types = self.columns
        for columns in (source.columns for source in sources):
            if odd := [name for name in {*types, *columns} if types.get(name) != columns.get(name)]:
                raise InputError(
                    f"Tables need the same features in the same types, and these differ in {listed(sorted(odd))}. "
                    "Read each with the same features= and categories=."
                )
        named = frozenset.intersection(*(source.named for source in sources))
        joined = TableRows(pd.concat([source.frame for source in sources], ignore_index=True), named)
        joined._written = self._written
        return joined

    def conformed(self, schema: Schema, keep: bool = False) -> "TableRows":
        if not isinstance(schema, TableSchema) or schema == self.schema:
            return self
        columns = (self.columns if keep else {}) | schema.columns
        return TableRows(self.select(np.arange(len(self)), columns), self.named, self.cells)

    def blank(self, rows: Rows) -> NDArray[np.bool_]:
        return self.frame.iloc[rows].isna().to_numpy().all(axis=1)

    def has_measurements(self, rows: Rows) -> NDArray[np.bool_]:
        return (self.frame.iloc[rows].select_dtypes("number").to_numpy() % 1 > 0).sum(axis=1) >= 2

    def features(self, rows: Rows) -> pd.DataFrame:
        """Dates and calendar years come as timestamps, except those of birth, which stand for an age."""
        frame = self.frame.iloc[rows].reset_index(drop=True)
        numbers = [name for name, kind in self.columns.items() if kind == "number" and not _BIRTH.search(name)]
        years = [name for name in numbers if _YEAR.search(name) and frame[name].min() > 1900]
        dates = [name for name in numbers if name in years or name in self._dates]
        frame = frame.astype(dict.fromkeys(dates, "datetime64[s]"))
        return frame.drop(columns=list(self.named), errors="ignore")

    @cached_property
    def _dates(self) -> set[str]:
        """The columns that are named as dates, or whose first value is written as one."""
        first = self._written.head(1).to_numpy(object).ravel()
        dates = set()
        for name, cell in zip(self._written.columns.tolist(), first, strict=False):
            written = next(iter(self._written[name].dropna()), "") if pd.isna(cell) else cell
            if DATE_COLUMN.search(name) or re.fullmatch(DATE, str(written).lower()):
                dates.add(name)
        return dates

    def notes(self) -> dict[str, str]:
        titles = {"number": "numbers", "category": "categories"}
        found = {title: [name for name, of in self.columns.items() if of == kind] for kind, title in titles.items()}
        return {title: listed(names, 30) for title, names in found.items() if names}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        """The features in spellings that can be read in one way only, and that a person can read."""
        values: dict[str, Any] = {}
        for name, column in self.frame.iloc[rows].reset_index(drop=True).items():
            written = as_strings(self._written.get(name, column)).str.casefold()
            if column.dtype.kind != "f":
                values[name] = column
            elif name in self._dates:
                values[name] = pd.to_datetime(column, unit="D").dt.round("s").astype("str")
            elif written.str.fullmatch("yes|y|true|no|n|false").any() and column.dropna().isin([0, 1]).all():
                values[name] = column.map({1: "yes", 0: "no"})
            else:
                values[name] = column.convert_dtypes()
        listing = json.dumps(self.columns, ensure_ascii=False)
        return values | ({_LISTED: listing} if len(listing) <= _LONGEST_CELL else {})

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        types = {} if _LISTED in header else self.columns
        return {"kind": self.kind, "label": "label", "features": list(types), "categories": _categories(types)}

    def keys(self, rows: Rows) -> list[str]:
        by_name = self.frame.iloc[rows].sort_index(axis="columns")
        return pd.util.hash_pandas_object(by_name, index=False).astype(str).tolist()

    def identities(self, rows: Rows) -> list[str | None]:
        return [key if telling else None for key, telling in zip(self.keys(rows), self._telling[rows], strict=True)]

    @cached_property
    def _telling(self) -> NDArray[np.bool_]:
        """True for each row so particular that, were the columns independent, chance would hardly repeat it."""
        surprise = np.zeros(len(self))
        for _, column in self.frame.items():
            codes = pd.factorize(column, use_na_sentinel=False)[0]
            surprise -= np.log(np.bincount(codes)[codes] / len(self))
        return surprise > np.log(50 * max(len(self), 1) ** 2)


@register(TableRows.kind)
@dataclass(frozen=True)
class TableSchema(Schema):
    """Reads sheets, DataFrames and dicts that have these `columns`, each a "number" or a "category"."""

    default_encoder = module_encoder = "table"
    noun, description = "table row", "a table"
    turn = 9  # Any sheet is a table.
    columns: dict[str, ColumnType]

    @property
    def fields(self) -> dict[str, str]:
        return dict(self.columns)

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft:
        named = frozenset(roles.features)
        if _LISTED in sheet.cells and not named:
            types, free = _listed_features(sheet), set(roles.free)
            roles.features = [name for name in types if name in free]
            options = replace(options, categories=(*options.categories, *{*_categories(types)} & {*roles.features}))
        settle_roles(roles, options)
        options.refuse("a table with no column of files", "path", "files", "mask", "question", "series", "terms")
        frame, cells, unfilled = read_features(sheet, roles, options)
        return Draft.of(TableRows(frame, named, cells, unfilled), sheet, roles)

    def read(self, x: Any, options: Options) -> Draft:
        options.refuse(self.description, "path", "files", "series")
        items = self.items(x.to_dict() if isinstance(x, pd.Series) else x)
        sheets = (self.sheet(item, options, list(self.columns)) for item in items)
        return Draft.joined(Draft.unlabelled(self.rows_of(sheet, options), sheet, options) for sheet in sheets)

    def rows_of(self, sheet: Sheet, options: Options) -> TableRows:
        """The sheet's rows in this schema's columns. Columns that are empty throughout are added to its notes."""
        cells = replace(cells_of(sheet, options), independent=True)
        rows = TableRows(pd.DataFrame(index=range(len(sheet.cells))), cells=cells).conformed(self)
        if len(sheet.cells) > 1 and len(empty := rows.frame.columns[rows.frame.isna().all()]):
            sheet.notes.append(f"Empty in every row of {sheet.name}, and counted as missing: {listed(empty)}.")
        return rows


def column_types(frame: pd.DataFrame) -> dict[str, ColumnType]:
    """The type of each column of parsed features."""
    types = zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
    return {name: "number" if dtype.kind == "f" else "category" for name, dtype in types}


def _categories(types: Mapping[str, ColumnType]) -> list[str]:
    return [name for name, kind in types.items() if kind == "category"]


def _listed_features(sheet: Sheet) -> dict[str, ColumnType]:
    try:
        return dict(json.loads(sheet.text(_LISTED).dropna().iloc[0]))
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(
            f'The column "{_LISTED}" of {sheet.name} no longer lists the features. Name them with features=.'
        ) from error
