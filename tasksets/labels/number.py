"""One number a row."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.labels.base import LabelType
from tasksets.labels.leakage import FOR_AMOUNTS, MOST_ROWS
from tasksets.labels.names import without_placeholders
from tasksets.sheets.columns import named
from tasksets.sheets.values import Cells

NO_TIME = "none"
_WORDS = {"time", "timestamp", "timepoint", "datetime", "date", "day", "days", "week", "month", "visit"}
_NOT_OF_THE_ROW = {"birth", "death", "onset", "diagnosis", "per", "type", "id"}


class NumberLabels(LabelType):
    """A label is a number to regress on."""

    name = "number"

    def parse(self, cells: Cells, column: str, notes: list[str]) -> pd.Series:
        if cells.frame[column].dtype == "str":
            cells = replace(cells, frame=cells.frame.assign(**{column: without_placeholders(cells.frame[column], [])}))
        return cells.parse(column, "number").astype("str")

    def of_array(self, labels: NDArray[Any]) -> Any:
        if labels.dtype.kind not in "biuf" or np.isinf(labels).any():
            raise InputError('label_type="number" needs finite numbers as labels, with NaN where there is none.')
        return labels.astype(float)

    def time_column(self, cells: Cells, asked: str | None, taken: Mapping[str, str]) -> str | None:
        """By default the only one that is called like a time and holds one."""
        if asked:
            return asked if asked == NO_TIME else named(str(asked), cells.frame.columns)
        found = [column for column in cells.frame if column not in taken.values() and _is_time(cells, column)]
        return found[0] if len(found) == 1 else None

    def matrix(self, labels: pd.Series) -> tuple[NDArray[np.float32], tuple[str, ...]]:
        return labels.to_numpy(np.float32, na_value=np.nan)[:, None], ("value",)

    def leaking_columns(self, features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
        rows = np.random.default_rng(0).permutation(labels.dropna().index)[:MOST_ROWS]
        frame = features.select_dtypes(["number", "datetime"]).loc[rows].dropna(axis=1, thresh=FOR_AMOUNTS)
        # Each feature is compared with the labels' ranks among the rows that it has a value in.
        numbers = np.where(frame.notna(), labels.loc[rows].to_numpy(float)[:, None], np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):  # A constant has no correlation.
            ties = frame.rank().corrwith(pd.DataFrame(numbers, frame.index, frame.columns).rank()).abs()
        return {name: f"their rank correlation is {tie:.2f}" for name, tie in ties.items() if tie >= 0.95}

    def summary(self, table: pd.DataFrame, patients_known: bool) -> dict[str, list[str]]:
        low, median, high = table["label"].astype(float).quantile([0, 0.5, 1])
        span = f"From {low:.4g} to {high:.4g}, with a median of {median:.4g}."
        return {"Labels": [] if np.isnan(low) else [span]} | super().summary(table, patients_known)


def _is_time(cells: Cells, column: str) -> bool:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    return bool(words & _WORDS and not words & _NOT_OF_THE_ROW) and cells.parse(column).dtype.kind == "f"
