"""Sheets for an expert to fill in: a cohort's rows, written so that `Cohort.read` gives the same inputs back."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.cohort import STAND_IN, Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.inputs.base import Schema
from tasksets.sheets.sheet import is_sheet, read_sheet

ID = "suggestion id"


class LabellingSheets:
    """The sheets of one pool, round after round.

    A spreadsheet program rounds numbers and drops leading zeros. So a later round knows a case by its `ID`, which no
    program takes for a number, and takes only the label from the filled sheet.

    Args:
        needed: A model's schema, whose fields the sheet holds besides the pool's own.
    """

    def __init__(self, pool: Cohort, needed: Schema | None = None) -> None:
        pool.source.take(pool.rows[:0]).to_sheet(pool.rows[:0])  # Refuse now, before the pool is encoded.
        source = pool.source.take(pool.rows)
        self.pool = Cohort(pool.table, source.conformed(needed, keep=True) if needed else source, pool.reading)
        self._ids = _ids(self.pool)
        self._carried: Cohort | None = None  # Labelled cases from outside the pool.
        self._outside_ids: list[str] = []

    def take_labels(self, source: str, reading: dict[str, Any]) -> None:
        """From an earlier round's sheet; or from other labelled cases, which are read with `reading`."""
        path = Path(source).expanduser()
        header = read_sheet(path, Options(), [ID]).cells.columns if is_sheet(path) and "encoding" not in reading else []
        earlier = Cohort.read(
            source, **(self.pool.source.sheet_options(header) if ID in header else reading)
        ).labelled()
        if not len(earlier):
            raise InputError(f'"{source}" has no labels. Fill in its column "label", and save it.')
        if earlier.kind != self.pool.kind:
            raise InputError(f'"{source}" holds another kind of input than the pool does. Check the two names.')
        earlier = Cohort(earlier.table, earlier.source.take(earlier.rows).conformed(self.pool.schema), earlier.reading)
        ids = earlier.column(ID).fillna(_ids(earlier)) if ID in header else _ids(earlier)
        labels = earlier.column("label").groupby(ids)
        if len(twice := ids[labels.transform("nunique") > 1].unique()):
            raise InputError(f'"{source}" has two labels for {listed(twice)}. Keep one for each.')
        self.pool = self.pool.with_column("label", self._ids.map(labels.first()).fillna(self.pool.column("label")))
        if (outside := ~ids.isin(self._ids)).any():
            self._carried, self._outside_ids = earlier.take(outside), ids[outside].tolist()

    def frame(self, chosen: np.ndarray) -> pd.DataFrame:
        """The chosen rows of the pool, and below them all that have a label."""
        whole = self.pool.followed_by(self._carried) if self._carried else self.pool
        rows = np.concatenate([chosen, np.flatnonzero(whole.column("label").notna())])
        cohort = whole.take(rows)
        roles, names = {"label": cohort.column("label")}, pd.Series(np.array([*self._ids, *self._outside_ids])[rows])
        if cohort.reading.patients_known or cohort.known("patient").notna().any():
            # The reader wants every row's patient, or none.
            roles["patient"] = cohort.known("patient").fillna(STAND_IN + names)
        if (wider := whole.column("group") != whole.column("patient")).any():
            roles["group"] = cohort.column("group").where(wider.to_numpy()[rows], cohort.known("patient"))
        if cohort.column("site").notna().any():
            roles["site"] = cohort.column("site")
        return pd.DataFrame(roles | whole.source.to_sheet(cohort.rows) | {ID: names}).drop_duplicates(ID)


def _ids(cohort: Cohort) -> pd.Series:
    keys = cohort.source.sheet_keys(cohort.rows, cohort.known("patient"))
    return pd.Series([f"case-{digest_of(key)[:12]}" for key in keys], dtype="str")
