"""Sheets for an expert to fill in: a cohort's rows, written so that `Cohort.read` gives the same inputs back."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.cohort import STAND_IN, Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.common.text import as_strings
from tasksets.inputs.files.source import Files
from tasksets.inputs.table import TableRows
from tasksets.inputs.terms import Terms
from tasksets.scans.decode import Location, name_of
from tasksets.scans.pacs import index_folder
from tasksets.sheets.sheet import is_sheet, read_sheet
from tasksets.sheets.values import DATE, DATE_COLUMN, ColumnType

ID, _SERIES = "suggestion id", "series UID"


class LabellingSheets:
    """The sheets of one pool, round after round.

    A spreadsheet program rounds numbers and drops leading zeros. So a later round knows a case by its `ID`, which no
    program takes for a number, and takes only the label from the filled sheet.

    Args:
        columns: Of a table, those that a model needs besides the pool's own features.
    """

    def __init__(self, pool: Cohort, columns: dict[str, ColumnType] | None = None) -> None:
        if not isinstance(pool.source, Files | TableRows | Terms):
            raise InputError("A sheet can list files, a table's rows or terms. For other inputs, use metamed.suggest.")
        self.pool = pool
        self.columns = pool.source.columns | (columns or {}) if isinstance(pool.source, TableRows) else {}
        self._carried = pd.DataFrame()

    def take_labels(self, source: str, reading: dict[str, Any]) -> None:
        """From an earlier round's sheet; or from other labelled cases, which are read with `reading`."""
        path = Path(source).expanduser()
        header = read_sheet(path, Options(), [ID]).cells.columns if is_sheet(path) and "encoding" not in reading else []
        earlier = Cohort.read(source, **(self.options(header) if ID in header else reading)).labelled()
        if not len(earlier):
            raise InputError(f'"{source}" has no labels. Fill in its column "label", and save it.')
        if earlier.kind != self.pool.kind:
            raise InputError(f'"{source}" holds another kind of input than the pool does. Check the two names.')
        ids = earlier.column(ID).fillna(self._ids(earlier)) if ID in header else self._ids(earlier)
        labels = earlier.column("label").groupby(ids)
        if len(twice := ids[labels.transform("nunique") > 1].unique()):
            raise InputError(f'"{source}" has two labels for {listed(twice)}. Keep one for each.')
        own = self._ids(self.pool)
        self.pool = self.pool.with_column("label", own.map(labels.first()).fillna(self.pool.column("label")))
        if (outside := ~ids.isin(own)).any():
            self._carried = self._rows(earlier, np.flatnonzero(outside)).assign(**{ID: ids[outside].to_numpy()})

    def frame(self, chosen: np.ndarray) -> pd.DataFrame:
        """The chosen rows of the pool, and below them all that have a label."""
        rows = np.concatenate([chosen, np.flatnonzero(self.pool.column("label").notna())])
        frame = pd.concat([self._rows(self.pool, rows), self._carried], ignore_index=True).drop_duplicates(ID)
        # The reader wants every row's patient, or none.
        if "patient" in frame:
            frame["patient"] = frame.patient.fillna(STAND_IN + frame[ID])
        return frame[[*frame.columns.drop(ID), ID]]

    def options(self, header: Any) -> dict[str, Any]:
        """The keywords of `Cohort.read` that leave no doubt about a sheet with these columns."""
        if isinstance(self.pool.source, TableRows):
            categories = [name for name, kind in self.columns.items() if kind == "category"]
            return {"label": "label", "features": list(self.columns), "categories": categories}
        if isinstance(self.pool.source, Terms):
            return {"terms": "terms"}
        return {"files": str(self._export)} if _SERIES in header else {}

    def _ids(self, cohort: Cohort, rows: np.ndarray | None = None) -> pd.Series:
        """Copies of a file are one case. Equal rows of a table may be different people, so they are numbered."""
        source, rows = cohort.source, np.arange(len(cohort)) if rows is None else rows
        if isinstance(source, Files):
            keys = source.keys(cohort.rows[rows])
        else:
            inputs = TableRows(source.select(cohort.rows, self.columns)) if isinstance(source, TableRows) else None
            alike = inputs.keys(np.arange(len(cohort))) if inputs else source.keys(cohort.rows)
            cases = cohort.known("patient").fillna("") + " " + pd.Series(alike, dtype="str")
            keys = (cases + " " + cases.groupby(cases).cumcount().astype("str")).iloc[rows].tolist()
        return pd.Series([f"case-{hashlib.sha256(key.encode()).hexdigest()[:12]}" for key in keys], dtype="str")

    def _rows(self, whole: Cohort, rows: np.ndarray) -> pd.DataFrame:
        cohort = whole.take(rows)
        source, roles = cohort.source, {"label": cohort.column("label")}
        if cohort.reading.patients_known or cohort.known("patient").notna().any():
            roles["patient"] = cohort.known("patient")
        if (wider := whole.column("group") != whole.column("patient")).any():
            roles["group"] = cohort.column("group").where(wider.to_numpy()[rows], roles.get("patient"))
        if cohort.column("site").notna().any():
            roles["site"] = cohort.column("site")
        if isinstance(source, Files):
            inputs = self._files([source.locations[row] for row in cohort.rows])
        elif isinstance(source, TableRows):
            inputs = _values(source.take(cohort.rows), self.columns)
        else:
            assert isinstance(source, Terms)
            assert isinstance(self.pool.source, Terms)
            inputs, ontology = (
                {"terms": ["|".join(source.terms[row]) for row in cohort.rows]},
                self.pool.source.ontology,
            )
            if ontology:
                names = dict(zip(ontology.ids, ontology.names, strict=True))
                inputs["term names"] = ["; ".join(names.get(t, t) for t in source.terms[row]) for row in cohort.rows]
        return pd.DataFrame(roles | inputs | {ID: self._ids(whole, rows)})

    @property
    def _locations(self) -> list[Location]:
        assert isinstance(self.pool.source, Files)
        return self.pool.source.locations

    @property
    def _export(self) -> Path:
        folders = {
            each if isinstance(each, Path) and each.is_dir() else name_of(each).parent for each in self._locations
        }
        return Path(os.path.commonpath(folders))

    def _files(self, locations: list[Location]) -> dict[str, Any]:
        """A DICOM series that shares its folder has no path: its first file's would be read as that slice alone."""
        if not any(isinstance(each, tuple) for each in (*self._locations, *locations)):
            return {"path": [os.path.normpath(name_of(each)) for each in locations]}
        found = index_folder(self._export).series
        counts = pd.Series([series.series_uid for series in found]).value_counts()
        named = {series.location: series for series in found if series.series_uid and counts[series.series_uid] == 1}
        if nameless := [name_of(each) for each in locations if each not in named]:
            raise InputError(
                f"Some DICOM series share a folder, so the sheet has to name all cases by their series UID under "
                f'"{self._export}", and {listed(nameless, 3)} has none of its own there. Give each series a folder.'
            )
        return {
            "accession": [named[each].accession for each in locations],
            _SERIES: [named[each].series_uid for each in locations],
        }


def _values(source: TableRows, columns: dict[str, ColumnType]) -> dict[str, Any]:
    """A table's features in spellings that can be read in one way only, and that a person can read."""
    values: dict[str, Any] = {}
    for name, column in source.select(np.arange(len(source)), columns).items():
        written = as_strings(source.cells.frame.get(name, column)).str.casefold()
        if columns[name] == "category":
            values[name] = column
        elif DATE_COLUMN.search(name) or written.str.fullmatch(DATE).any():
            values[name] = pd.to_datetime(column, unit="D").dt.round("s").astype("str")
        elif written.str.fullmatch("yes|y|true|no|n|false").any():
            values[name] = column.map({1: "yes", 0: "no"})
        else:
            values[name] = column.convert_dtypes()
    return values
