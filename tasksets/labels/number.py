"""One number a row."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.inputs.base import Draft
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

    def parse(self, column: pd.Series, cells: Cells) -> pd.Series:
        name = str(column.name or "label")
        cells = replace(cells, frame=cells.frame.assign(**{name: without_placeholders(column, [])}))
        return cells.parse(name, "number").astype("str")

    def of_array(self, labels: NDArray[Any]) -> Any:
        if labels.dtype.kind not in "biuf" or np.isinf(labels).any():
            raise InputError('label_type="number" needs finite numbers as labels, with NaN where there is none.')
        return labels.astype(float)

    def further_columns(self, labels: pd.Series, draft: Draft, cells: Cells, time: str | None) -> dict[str, pd.Series]:
        """The "time" that orders a patient's rows: by default the only column that is called like one and holds one."""
        if time == NO_TIME:
            draft.columns["time"] = time
            return {}
        likely = (column for column in cells.frame if column not in draft.columns.values() and _is_time(cells, column))
        if len(found := [named(str(time), cells.frame)] if time else list(likely)) != 1:
            return {}
        draft.columns["time"] = found[0]
        return {"time": cells.parse(found[0], "number")}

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

    def summary(self, table: pd.DataFrame) -> dict[str, str]:
        low, median, high = table["label"].astype(float).quantile([0, 0.5, 1])
        span = "" if np.isnan(low) else f"From {low:.4g} to {high:.4g}, with a median of {median:.4g}."
        return {"Labels": span} | super().summary(table)


def _is_time(cells: Cells, column: str) -> bool:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    return bool(words & _WORDS and not words & _NOT_OF_THE_ROW) and cells.parse(column).dtype.kind == "f"
