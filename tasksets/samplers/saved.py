"""Reading episodes back from a sheet, which this library or another wrote."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import AnyPath, Options
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.samplers.base import SHEET_COLUMNS, SIDES, Episodes, described_rows
from tasksets.samplers.choice import SAMPLERS
from tasksets.sheets.sheet import Sheet, read_sheet


class SavedEpisodes(Episodes):
    """Fixed episodes, each a pair of support and query rows by name. Past the last one, they start again."""

    def __init__(self, cohort: Cohort, sides: Mapping[str, tuple[Rows, Rows]]) -> None:
        suitable = [each for each in SAMPLERS if cohort.label_type in each.label_types]
        for name, rows in sides.items():
            if all(faults := [each.fault_in(cohort, *rows) for each in suitable]):
                raise InputError(f"Episode {name} {faults[-1]}. Mend or remove its rows.")
        self._sides, self._sampler = list(sides.values()), suitable[-1]
        shots, queries = (
            [self._sampler.counts(cohort.take(rows)) for rows in side] for side in zip(*self._sides, strict=True)
        )
        super().__init__(cohort, queries=max(map(max, queries)), count=len(sides), seed=0)
        self.ways = min(map(len, shots)), max(map(len, shots))
        self.shots = min(map(min, shots)), max(map(max, shots))

    def choose(self, index: int) -> tuple[Rows, Rows]:
        return self._sides[index % self.count]

    def draw(self, index: int) -> Episode[Draw]:
        return self._sampler.of_rows(self.cohort, *self.choose(index), np.random.default_rng([self.seed, index, 1]))

    def over(self, cohort: Cohort, **changes: Any) -> NoReturn:
        raise InputError(
            "Episodes from a sheet cannot be drawn anew. Train on them with validate=False, and evaluate without "
            "new_site= and keep_known=."
        )


def read_episodes(path: AnyPath, cohort: Cohort) -> Episodes:
    """The episodes that `episodes.save` wrote, or that another program did, over the cohort that they were drawn from.

    The sheet needs the columns `episode`, `side` ("support" or "query") and `row`, the position in the cohort from 0.
    Where it has `label` and `digest`, they must match the cohort's. An episode that shares a patient between its sides
    is refused, unless the task is that patient.
    """
    sheet = read_sheet(Path(path), Options(), SHEET_COLUMNS)
    if missing := [name for name in SHEET_COLUMNS if name not in sheet.cells]:
        raise InputError(f"{sheet.name} is no sheet of episodes: it lacks {listed(missing)}. Add those columns.")
    names, sides, rows = sheet.text("episode"), sheet.text("side"), pd.to_numeric(sheet.text("row"), errors="coerce")
    _refuse(sheet, names.isna(), "has no episode. Number it.")
    _refuse(sheet, ~sides.isin(SIDES), f"has a side other than {listed(SIDES)}. Mend it.")
    remedy = "Give the cohort that the episodes were drawn from, split and ordered as it was."
    labelled = np.flatnonzero(cohort.column("label").notna())
    _refuse(sheet, ~rows.isin(labelled), f"names no labelled row among the cohort's {len(cohort):,}. {remedy}")
    rows = rows.astype(np.intp)
    own = described_rows(cohort, rows)
    for column in own.columns.intersection(sheet.cells.columns).drop("path", errors="ignore"):
        given = sheet.text(column)
        _refuse(sheet, given.notna() & (given != own[column]), f"has another {column} than the cohort's row. {remedy}")
    episodes = {}
    for name, lines in rows.groupby(names, sort=False):
        support, query = (lines[sides[lines.index] == side].to_numpy() for side in SIDES)
        if not len(support) or not len(query):
            raise InputError(f"Episode {name} of {sheet.name} lacks a side. Give it support and query rows.")
        episodes[name] = support, query
    return SavedEpisodes(cohort, episodes)


def _refuse(sheet: Sheet, wrong: pd.Series, fault: str) -> None:
    if wrong.any():
        raise InputError(f"Row {wrong.idxmax()} of {sheet.name} {fault}")
