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
        pool.take([]).own_source().to_sheet(pool.rows[:0])  # Refuse now, before the pool is encoded.
        pool = pool.conformed(needed or pool.schema, keep=True)
        self.pool = pool.with_column(ID, _ids(pool))
        self._outside: Cohort | None = None  # Labelled cases from outside the pool, with their `ID`.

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
        earlier = earlier.conformed(self.pool.schema)
        ids = earlier.column(ID).fillna(_ids(earlier)) if ID in header else _ids(earlier)
        labels = earlier.column("label").groupby(ids)
        if len(twice := ids[labels.transform("nunique") > 1].unique()):
            raise InputError(f'"{source}" has two labels for {listed(twice)}. Keep one for each.')
        own = self.pool.column(ID)
        self.pool = self.pool.with_column("label", own.map(labels.first()).fillna(self.pool.column("label")))
        self._outside = earlier.with_column(ID, ids).take(~ids.isin(own))

    def frame(self, chosen: np.ndarray) -> pd.DataFrame:
        """The chosen rows of the pool, and below them all that have a label."""
        whole = self.pool.followed_by(self._outside) if self._outside else self.pool
        cohort = whole.take([*chosen, *np.flatnonzero(whole.column("label").notna())])
        table, patients = cohort.table, cohort.known("patient")
        roles = {"label": table["label"]}
        if cohort.reading.patients_known or patients.count():
            roles["patient"] = patients.fillna(STAND_IN + table[ID])  # The reader wants every row's patient, or none.
        if not whole.column("group").equals(whole.column("patient")):
            roles["group"] = table["group"].where(table["group"] != table["patient"], patients)
        if table["site"].count():
            roles["site"] = table["site"]
        return pd.DataFrame(roles | whole.source.to_sheet(cohort.rows) | {ID: table[ID]}).drop_duplicates(ID)


def _ids(cohort: Cohort) -> pd.Series:
    keys = cohort.source.sheet_keys(cohort.rows, cohort.known("patient"))
    return pd.Series([f"case-{digest_of(key)[:12]}" for key in keys], dtype="str")
