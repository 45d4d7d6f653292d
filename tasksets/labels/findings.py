"""Any number of findings a row."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted
from tasksets.common.text import folded, one_spelling
from tasksets.inputs.base import Rows
from tasksets.labels import leakage
from tasksets.labels.base import LabelType, as_grid, counts_by
from tasksets.labels.names import in_one_spelling, without_placeholders
from tasksets.sheets.values import Cells

NO_FINDING = "no finding"  # An empty cell would mean that nobody has looked.
_NOTHING = r"no[ _-]?findings?|none|normal"


class FindingLabels(LabelType):
    """A label is a row's findings, sorted and with "|" between them, or `NO_FINDING`."""

    name = "multilabel"

    def parse(self, column: pd.Series, cells: Cells) -> pd.Series:
        return _tidy(in_one_spelling(column, "label", cells.notes), cells.name, cells.notes)

    def of_array(self, labels: NDArray[Any]) -> Any:
        return _tidy(pd.Series(labels).astype("str"), "The cohort", [])

    def exploded(self, labels: pd.Series) -> pd.Series:
        return labels[labels != NO_FINDING].dropna().str.split("|").explode()

    def renamed(self, labels: list[str], names: Mapping[str, str]) -> list[str]:
        return [label_of(names.get(name, name) for name in findings_in(label)) for label in labels]

    def matrix(self, labels: pd.Series) -> tuple[NDArray[np.float32], tuple[str, ...]]:
        findings = self.classes(labels)
        return multi_hot(labels.fillna(""), findings), findings

    def learnable(self, y: NDArray[np.float32]) -> Rows:
        """The findings that some rows have and others lack."""
        return np.flatnonzero(np.ptp(y, axis=0))

    def leaking_columns(self, features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
        reasons = leakage.of_classes(features, labels, patients)
        exploded = self.exploded(labels)
        for finding, rows in exploded.groupby(exploded):
            either = labels.where(labels.isna(), NO_FINDING).mask(labels.index.isin(rows.index), finding)
            for name in leakage.of_classes(features, either, patients):
                reasons.setdefault(name, f'it tells which rows have "{finding}"')
        return reasons

    def headline(self, classes: Sequence[str]) -> str:
        return counted(len(classes), "finding")

    def summary(self, table: pd.DataFrame) -> dict[str, str]:
        findings = table.drop(columns="label").join(self.exploded(table["label"]))
        return {"Labels": as_grid(counts_by(findings, "label"))} | super().summary(table)


def findings_in(label: str) -> list[str]:
    return [] if label == NO_FINDING else label.split("|")


def label_of(findings: Iterable[str]) -> str:
    return "|".join(findings) or NO_FINDING


def multi_hot(labels: Iterable[str], findings: Sequence[str]) -> NDArray[np.float32]:
    """1 where a row has a finding, `[n, findings]`. Other findings are passed over."""
    codes, distinct = pd.factorize(np.array(list(labels), object))
    rows = [np.isin(findings, findings_in(label)) for label in distinct]
    return np.array(rows, np.float32).reshape(len(distinct), len(findings))[codes]


def _tidy(labels: pd.Series, name: str, notes: list[str]) -> pd.Series:
    """Each row's findings in one spelling each, sorted."""
    if not labels.str.contains("[|]").any():
        # A comma may be part of a name. It is not where the parts also occur alone.
        listing = labels.str.contains("[;,]")
        parts = labels[listing].str.split("[;,]").explode().astype("str")
        if (alone := folded(parts).isin(folded(labels[~listing]))).any():
            row = alone.idxmax()
            raise InputError(f'{name} has "{labels[row]}" at row {row}. Put "|" between the findings of a row.')
    parts = one_spelling(labels.dropna().str.split("|").explode().astype("str"))[0]
    parts = without_placeholders(parts, notes).dropna()
    found = parts[~folded(parts).str.fullmatch(_NOTHING)]
    joined = found.groupby(level=0).agg(lambda names: "|".join(sorted(set(names))))
    return joined.reindex(parts.index.unique(), fill_value=NO_FINDING).reindex(labels.index).astype("str")
