"""One class a row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import counted, listed
from tasksets.labels import leakage
from tasksets.labels.base import LabelType
from tasksets.labels.counts import counts_by, grid
from tasksets.labels.names import in_one_spelling, note_initials, without_placeholders
from tasksets.sheets.values import Cells

_MOST_SITES = 6
_SHOTS = (1, 5, 10, 20)


class ClassLabels(LabelType):
    """A label is the name of a class."""

    name = "class"

    def parse(self, cells: Cells, column: str, notes: list[str]) -> pd.Series:
        labels = without_placeholders(in_one_spelling(cells.frame[column], "label", notes), notes)
        note_initials(labels, notes)
        return labels

    def of_array(self, labels: NDArray[Any]) -> Any:
        if labels.dtype.kind in "biuf":
            return labels
        return without_placeholders(pd.Series(labels).convert_dtypes().astype("str"), [])

    def exploded(self, labels: pd.Series) -> pd.Series:
        return labels.dropna()

    def class_of(self, labels: pd.Series, purpose: str) -> pd.Series:
        return labels

    def renamed(self, labels: Sequence[str], names: Mapping[str, str]) -> list[str]:
        return [names.get(label, label) for label in labels]

    def leaking_columns(self, features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
        return leakage.of_classes(features, labels, patients)

    def headline(self, classes: Sequence[str]) -> str:
        return counted(len(classes), "class", "classes")

    def summary(self, table: pd.DataFrame, patients_known: bool) -> dict[str, list[str]]:
        sites = counts_by(table, "site", patients_known).assign(classes=table.groupby("site")["label"].nunique())
        classes = _class_counts(table, patients_known)
        return {"Classes": grid(classes), "Largest episodes": list(_largest_episodes(table)), "Sites": grid(sites)}

    def risks(self, table: pd.DataFrame) -> Iterator[str]:
        if table["site"].nunique() < 2:
            return
        by_site = table.groupby(["label", "site"]).size()
        totals = by_site.groupby(level="label").transform("sum")
        # A class that is nine tenths from one site is no surprise if nine tenths of all the others are too.
        here = by_site.groupby(level="site").transform("sum")
        skewed = (by_site >= 0.9 * totals) & (here - by_site < 0.75 * (by_site.sum() - totals))
        if len(lone := by_site[(by_site == totals) | skewed]):
            cases = [
                f'"{label}" ({count:,} of {totals[label, site]:,} at "{site}")'
                for (label, site), count in lone.head(12).items()
            ]
            yield (
                f"{counted(len(lone), 'class', 'classes')} from one site, or nearly: {', '.join(cases)}. "
                "A model could learn the site in place of the class."
            )


def _class_counts(table: pd.DataFrame, patients_known: bool) -> pd.DataFrame:
    counts = counts_by(table, "label", patients_known)
    if table["site"].nunique() > _MOST_SITES:
        counts["sites"] = table.groupby("label")["site"].nunique()
    elif table["site"].nunique() > 1:
        by_site = table.groupby(["label", "site"]).size().unstack(fill_value=0)
        counts = counts.join(by_site.reindex(counts.index, fill_value=0).add_prefix("at "))
    return counts


def _largest_episodes(table: pd.DataFrame) -> Iterator[str]:
    """The largest episodes, if a class's smallest unit gives its queries and each other patient a shot."""
    units = table.groupby(["label", "unit"])["patient"].nunique().groupby("label")
    shots = (units.sum() - units.min()).sort_values(ascending=False)
    if (usable := shots[shots > 0]).size < 2:
        yield "None: an episode needs 2 classes, each with 2 patients or groups."
    else:
        for wanted in sorted({*(count for count in _SHOTS if count > usable.min()), usable.min()}):
            if (ways := int((usable >= wanted).sum())) >= 2:
                yield f"{ways}-way {wanted}-shot"
    if len(lone := shots.index[shots == 0]):
        yield f"In no episode, for want of a second patient or group: {listed(lone, 5)}."
