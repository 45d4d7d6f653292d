"""One class a row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tasksets.common.errors import counted, listed
from tasksets.labels import leakage
from tasksets.labels.base import LabelType, as_grid, counts_by
from tasksets.labels.names import in_one_spelling, without_placeholders
from tasksets.sheets.values import Cells

_MOST_SITES = 6
_SHOTS = (1, 5, 10, 20)


class ClassLabels(LabelType):
    """A label is the name of a class."""

    name = "class"

    def parse(self, column: pd.Series, cells: Cells) -> pd.Series:
        labels = without_placeholders(in_one_spelling(column, "label", cells.notes), cells.notes)
        # A class of one letter may be short for another, as "M" is for "Malignant".
        names = labels.dropna().unique()
        words = {name[0].casefold(): name for name in names if len(name) > 3 and name.isalpha()}
        if pairs := [f'"{name}" and "{words[name.casefold()]}"' for name in names if name.casefold() in words]:
            cells.notes.append(f"Taken for different classes: {', '.join(pairs)}. If they are one, spell them alike.")
        return labels

    def of_array(self, labels: np.ndarray) -> Any:
        return without_placeholders(pd.Series(labels).convert_dtypes().astype("str"), [])

    def exploded(self, labels: pd.Series) -> pd.Series:
        return labels.dropna()

    def class_of(self, labels: pd.Series, purpose: str) -> pd.Series:
        return labels

    def renamed(self, labels: list[str], names: Mapping[str, str]) -> list[str]:
        return [names.get(label, label) for label in labels]

    def leaking_columns(self, features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
        return leakage.of_classes(features, labels, patients)

    def headline(self, classes: Sequence[str]) -> str:
        return counted(len(classes), "class", "classes")

    def summary(self, table: pd.DataFrame) -> dict[str, str]:
        classes, sites = counts_by(table, "label"), counts_by(table, "site")
        sites["classes"] = table.groupby("site")["label"].nunique()
        if len(sites) > _MOST_SITES:
            classes["sites"] = table.groupby("label")["site"].nunique()
        elif len(sites) > 1:
            at_sites = table.groupby(["label", "site"]).size().unstack(fill_value=0).add_prefix("at ")
            classes = classes.join(at_sites.reindex(classes.index, fill_value=0))
        episodes = "\n".join(_largest_episodes(table))
        return {"Classes": as_grid(classes), "Largest episodes": episodes, "Sites": as_grid(sites)}

    def risks(self, table: pd.DataFrame) -> list[str]:
        by_site = table.groupby(["label", "site"]).size()
        totals, here = (by_site.groupby(level).transform("sum") for level in ("label", "site"))
        # A class that is nine tenths from one site is no surprise if nine tenths of all the others are too.
        skewed = (by_site >= 0.9 * totals) & (here - by_site < 0.75 * (by_site.sum() - totals))
        cases = [
            f'"{label}" ({count:,} of {totals[label, site]:,} at "{site}")'
            for (label, site), count in by_site[(by_site == totals) | skewed].items()
        ]
        if not cases or table["site"].nunique() < 2:
            return []
        return [
            f"{self.headline(cases)} from one site, or nearly: {', '.join(cases[:12])}. "
            "A model could learn the site in place of the class."
        ]


def _largest_episodes(table: pd.DataFrame) -> Iterator[str]:
    """The largest episodes, if a class's smallest unit gives its queries and each other patient a shot."""
    units = table.groupby(["label", "unit"])["patient"].nunique().groupby("label")
    shots = units.sum() - units.min()
    if len(usable := shots[shots > 0]) < 2:
        yield "None: an episode needs 2 classes, each with 2 patients or groups."
    for wanted in np.unique(np.maximum(_SHOTS, min(usable, default=1))):
        if (ways := sum(usable >= wanted)) >= 2:
            yield f"{ways}-way {wanted}-shot"
    if len(lone := shots.index[shots == 0]):
        yield f"In no episode, for want of a second patient or group: {listed(lone, 5)}."
