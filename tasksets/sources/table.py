"""Rows of a table as inputs."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.sources.base import Kind, Rows, Source


class TableRows(Source):
    """Feature columns, each float64 (numbers; yes/no as 1 and 0; dates as days since 1970) or text (categories).

    `named` holds the columns that the user asked for in `features`; they are used even if they give the label away.
    """

    kind: Kind = "table"

    def __init__(self, frame: pd.DataFrame, named: frozenset[str] = frozenset()) -> None:
        self.frame, self.named = frame, named

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Rows) -> "TableRows":
        return TableRows(self.frame.iloc[rows].reset_index(drop=True), self.named)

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
