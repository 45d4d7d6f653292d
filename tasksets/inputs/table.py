"""Rows of a table as inputs."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from tasksets.inputs.features import read_features
from tasksets.inputs.schema import settle_roles
from tasksets.sheets.columns import Roles, loose, matching_all
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.values import DATE, DATE_COLUMN, Cells, ColumnType

# The column in which a labelling sheet names its features, so that none that the expert adds is taken for one.
_LISTED = "suggestion features"
_YEAR, _BIRTH = re.compile("(?i)year"), re.compile("(?i)birth|born|dob")
_LONGEST_CELL = 32_767  # Excel's.


class TableRows(Source):
    """Feature columns, each float64 (numbers; yes/no as 1 and 0; dates as days since 1970) or text (categories).

    Args:
        cells: The sheet as it was written, since a few rows may look like another type than the whole column has.
        unfilled: The columns that would be features if they were not empty.
        named: The columns that the user asked for in `features`. They are used even if they give the label away.
    """

    kind = "table"

    def __init__(
        self, frame: pd.DataFrame, cells: Cells, unfilled: Sequence[str] = (), named: Iterable[str] = ()
    ) -> None:
        self.frame, self.cells, self.unfilled, self.named = frame.reset_index(drop=True), cells, unfilled, set(named)
        self.columns = column_types(frame)
        self._written = cells.frame  # Shows how a column is spelled. Its rows need not be these.
        self._selections = {tuple(self.columns.items()): self.frame}

    def __len__(self) -> int:
        return len(self.frame)

    def load(self, row: int) -> pd.Series:
        return self.frame.iloc[row]

    @property
    def schema(self) -> "TableSchema":
        return TableSchema(self.columns, [name for name in self.columns if loose(name) in self.cells.counts])

    def select(self, rows: Rows, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        """These rows of the named columns, in the named types, whatever this sheet alone would have suggested."""
        if (key := tuple(columns.items())) not in self._selections:
            self._selections[key] = self._typed(columns)
        return self._selections[key].iloc[rows].reset_index(drop=True)

    def _typed(self, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        found = matching_all(columns, self.cells.frame)
        if missing := [name for name in columns if not found[name]]:
            raise InputError(
                f"The model needs the column{'s' * (len(missing) > 1)} {listed(missing)}, not found among the features "
                f"of {self.cells.name}. Add each, with empty cells where the value is unknown."
            )
        anew = {str(own): columns[name] for name, own in found.items() if self.columns.get(str(own)) != columns[name]}
        parts = self.frame.drop(columns=list(anew), errors="ignore"), self.cells.typed(anew).reset_index(drop=True)
        return pd.concat(parts, axis="columns")[list(found.values())].set_axis(list(found), axis="columns")

    def take(self, rows: Rows) -> "TableRows":
        written = self.cells.frame.iloc[rows]
        cells = replace(self.cells, frame=written if written.index.is_unique else written.reset_index(drop=True))
        return TableRows(self.frame.iloc[rows], cells, self.unfilled, self.named)

    def concatenate(self, sources: Sequence["TableRows"]) -> "TableRows":
        if odd := {name for source in sources for name, _ in source.columns.items() ^ self.columns.items()}:
            raise InputError(
                f"Tables need the same features in the same types, and these differ in {listed(sorted(odd))}. "
                "Read each with the same features= and categories=."
            )
        frame = pd.concat([source.frame for source in sources], ignore_index=True)
        cells = Cells(frame, counts=self.cells.counts)
        joined = TableRows(frame, cells, named=set.intersection(*(source.named for source in sources)))
        joined._written = self._written
        return joined

    def conformed(self, schema: Schema, keep: bool = False) -> "TableRows":
        if not isinstance(schema, TableSchema) or schema == self.schema:
            return self
        columns = self.columns | schema.columns if keep else schema.columns
        rows = self.dated_as(schema)
        return TableRows(rows._typed(columns), rows.cells, named=self.named)

    def dated_as(self, schema: Schema | None) -> "TableRows":
        """Rows from which `select` reads the columns that are named as dates as the schema's own were read."""
        if not isinstance(schema, TableSchema) or not (schema.counts or self.cells.counts):
            return self
        counts = self.cells.counts - set(map(loose, schema.columns)) | set(map(loose, schema.counts))
        if not (changed := counts ^ self.cells.counts):
            return self
        kept = [name for name in self.frame if loose(name) not in changed]
        return TableRows(self.frame[kept], replace(self.cells, counts=counts, independent=True))

    def blank(self, rows: Rows) -> NDArray[np.bool_]:
        return self.frame.iloc[rows].isna().to_numpy().all(axis=1)

    def has_measurements(self, rows: Rows) -> NDArray[np.bool_]:
        return (self.frame.iloc[rows].select_dtypes("number").to_numpy() % 1 > 0).sum(axis=1) >= 2

    def features(self, rows: Rows) -> pd.DataFrame:
        """Dates and calendar years come as timestamps, except those of birth, which stand for an age."""
        frame = self.select(rows, self.columns).drop(columns=list(self.named), errors="ignore")
        for name in frame.select_dtypes("number"):
            is_year = _YEAR.search(name) and frame[name].min() > 1900
            if (is_year or self._is_date(name)) and not _BIRTH.search(name):
                frame[name] = frame[name].astype("datetime64[s]")
        return frame

    def _is_date(self, name: str) -> bool:
        """Whether a column of numbers is named as dates, or its first value is written as one."""
        first = next(iter(self._written.get(name, self.frame[name]).dropna()), "")
        return bool(DATE_COLUMN.search(name) or re.fullmatch(DATE, str(first).lower()))

    def notes(self) -> dict[str, str]:
        found = {"numbers": _of_type(self.columns, "number"), "categories": _of_type(self.columns, "category")}
        return {title: listed(names, 30) for title, names in found.items() if names}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        """The features in spellings that can be read in one way only, and that a person can read."""
        values = dict(self.select(rows, self.columns))
        for name in _of_type(self.columns, "number"):
            written, column = as_strings(self._written.get(name, values[name])), values[name]
            if self._is_date(name):
                values[name] = pd.to_datetime(column, unit="D").dt.round("s").astype("str")
            elif written.str.fullmatch("(?i)yes|y|true|no|n|false").any() and column.isin([0, 1, np.nan]).all():
                values[name] = column.map({1: "yes", 0: "no"})
            else:
                values[name] = column.convert_dtypes()
        listing = json.dumps(self.columns, ensure_ascii=False)
        return values | {_LISTED: listing} if len(listing) <= _LONGEST_CELL else values

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        types = {} if _LISTED in header else self.columns
        return {"kind": self.kind, "label": "label", "features": list(types), "categories": _of_type(types, "category")}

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
    """Reads sheets, DataFrames and dicts that have these `columns`, each a "number" or a "category".

    `counts` lists those that are named as dates but held plain numbers, which are never taken for Excel's days.
    """

    default_encoder = module_encoder = "table"
    noun, description = "table row", "a table"
    turn = 9  # Any sheet is a table.
    columns: dict[str, ColumnType]
    counts: list[str] = field(default_factory=list)

    @property
    def fields(self) -> dict[str, str]:
        return dict(self.columns)

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft:
        named = roles.features
        if _LISTED in sheet.cells and not named:
            try:
                types = dict(json.loads(sheet.text(_LISTED).dropna().iloc[0]))
            except (IndexError, TypeError, ValueError) as error:
                raise InputError(
                    f'The column "{_LISTED}" of {sheet.name} no longer lists the features. Name them with features=.'
                ) from error
            free = roles.free
            roles.features = [name for name in types if name in free]
            sheet.categories += _of_type(types, "category")
        settle_roles(roles, options)
        options.refuse("a table with no column of files", "path", "files", "mask", "question", "series", "terms")
        return Draft.of(TableRows(*read_features(sheet, roles, options), named), sheet, roles)

    def read(self, x: Any, options: Options) -> Draft:
        options.refuse(self.description, "path", "files", "series")
        items = self.items(x.to_dict() if isinstance(x, pd.Series) else x)
        sheets = (self.sheet(item, options, list(self.columns)) for item in items)
        return Draft.joined(Draft.unlabelled(self.rows_of(sheet, options), sheet, options) for sheet in sheets)

    def rows_of(self, sheet: Sheet, options: Options) -> TableRows:
        """The sheet's rows in this schema's columns. Columns that are empty throughout are added to its notes."""
        cells = Cells(
            sheet.cells, sheet.name, sheet.separator, options.decimal, options.dates, sheet.notes, independent=True
        )
        rows = TableRows(sheet.cells[[]], cells).conformed(self)
        if len(sheet.cells) > 1 and len(empty := rows.frame.columns[rows.frame.isna().all()]):
            sheet.notes.append(f"Empty in every row of {sheet.name}, and counted as missing: {listed(empty)}.")
        return rows


def column_types(frame: pd.DataFrame) -> dict[str, ColumnType]:
    """The type of each column of parsed features."""
    return {name: "number" if dtype.kind == "f" else "category" for name, dtype in frame.dtypes.to_dict().items()}


def _of_type(types: Mapping[str, ColumnType], wanted: ColumnType) -> list[str]:
    return [name for name in types if types[name] == wanted]
