"""Rows of a table as inputs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, listed
from tasksets.inputs.base import Kind, Rows, Source
from tasksets.sheets.columns import matching
from tasksets.sheets.values import Cells, ColumnType


class TableRows(Source):
    """Feature columns, each float64 (numbers; yes/no as 1 and 0; dates as days since 1970) or text (categories).

    `named` holds the columns that the user asked for in `features`; they are used even if they give the label away.
    `cells` holds the sheet as it was written, since a few rows may look like another type than the whole column has.
    """

    kind: Kind = "table"

    def __init__(self, frame: pd.DataFrame, named: frozenset[str] = frozenset(), cells: Cells | None = None) -> None:
        self.frame, self.named, self.cells = frame, named, cells or Cells(frame.reset_index(drop=True))
        self._selected: tuple[object, pd.DataFrame] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The type of each feature."""
        return {name: "number" if dtype.kind == "f" else "category" for name, dtype in self.frame.dtypes.items()}

    def select(self, rows: Rows, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        """These rows of the named columns, in the named types, whatever this sheet alone would have suggested."""
        selected, wanted = self._selected, list(columns.items())
        if selected is None or selected[0] != wanted:
            selected = self._selected = wanted, self._typed(columns)
        return selected[1].iloc[rows].reset_index(drop=True)

    def _typed(self, columns: Mapping[str, ColumnType]) -> pd.DataFrame:
        found = {name: matching(name, self.cells.frame.columns) for name in columns}
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The model needs the column{'s' * (len(missing) > 1)} {listed(missing)}, not found among the features "
                f"of {self.cells.name}. Add each, with empty cells where the value is unknown."
            )
        own = self.columns
        typed = {
            name: (self.frame[column] if own.get(column) == columns[name] else self.cells.parse(column, columns[name]))
            for name, column in found.items()
            if column is not None
        }
        return pd.DataFrame({name: values.array for name, values in typed.items()}, index=range(len(self)))

    def take(self, rows: Rows) -> "TableRows":
        cells = replace(self.cells, frame=self.cells.frame.iloc[rows])
        if not cells.frame.index.is_unique:
            cells.frame = cells.frame.reset_index(drop=True)
        return TableRows(self.frame.iloc[rows].reset_index(drop=True), self.named, cells)

    def keys(self, rows: Rows) -> list[str]:
        by_name = self.frame.iloc[rows].sort_index(axis="columns")
        return pd.util.hash_pandas_object(by_name, index=False).astype(str).tolist()

    def identities(self, rows: Rows) -> list[str | None]:
        return [key if telling else None for key, telling in zip(self.keys(rows), self._telling[rows], strict=True)]

    @cached_property
    def _telling(self) -> NDArray[np.bool_]:
        """Rows so particular that, were the columns independent, under 1 table in 100 would hold a chance pair."""
        surprise = np.zeros(len(self))
        for _, column in self.frame.items():
            codes = pd.factorize(column, use_na_sentinel=False)[0]
            surprise -= np.log(np.bincount(codes)[codes] / len(self))
        return surprise > np.log(50 * max(len(self), 1) ** 2)
