"""The CSV file of the labels that are given on the page."""

import secrets
from pathlib import Path
from threading import RLock

import pandas as pd
from filelock import FileLock, Timeout

from metamed.core.output import check_writable, csv_text, replacing_all
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.labels.names import without_placeholders
from tasksets.reading.labelling_sheets import ID
from tasksets.sheets.sheet import read_sheet

NEW_CLASS = "suggestion new class"  # A label that its reader confirmed to be no misspelling.
_REVISION = "suggestion revision"  # Counts the changes, which tells a stale row from one that someone has edited.
_GIVEN = ["label", NEW_CLASS, _REVISION]


class LabelSheet:
    """A sheet that `metamed update` reads, and that people may edit in a spreadsheet while one server writes to it.

    Their labels, rows and columns are kept. But a spreadsheet may save an older copy over it, and it respells numbers.
    So a hidden copy of the last version restores lost labels, and a case's own cells are always taken from the pool.

    Args:
        cases: The sheet's cells for each case of the pool, indexed by `ID`.
        numbers: Those of its columns that hold numbers.

    Attributes:
        restored: How many labels had to be restored.
    """

    def __init__(self, path: Path, cases: pd.DataFrame, numbers: list[str]) -> None:
        if check_writable(path).suffix.lower() != ".csv":
            raise InputError(f"The labels go to a CSV file, which {path} would not be taken for. End it in .csv.")
        self.path, self.restored, self.changing = path, 0, RLock()
        self._cases, self._numbers, real = cases.drop(columns="label"), numbers, path.resolve()
        self._read(path)  # Another sort of file is refused before anything is put beside it.
        self._copy = real.with_name(f".{real.name}.last")
        self._lock = FileLock(real.with_name(f".{real.name}.lock"), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another server is writing labels to {path}. Several readers can share that one's link. "
                "Or else choose another sheet with --labels."
            ) from None
        # A sheet that was removed while no server ran was meant to be begun anew.
        self._lines = self._read(self._copy if path.exists() else path)
        if len(lines := self._merged()):
            self._write(lines)  # The pool's files may have moved.

    def close(self) -> None:
        """Let another server take the sheet."""
        self._lock.release()

    def labels(self) -> dict[str, str]:
        """The label of each case of the pool that has one now, the latest last."""
        with self.changing:
            lines = self._merged().sort_values(_REVISION, kind="stable", na_position="first")
        return without_placeholders(lines.label[lines.index.isin(self._cases.index)], []).dropna().to_dict()

    def put(self, case: str, label: str | None, is_new_class: bool) -> None:
        """Give a case its label, or none, and return once that is on the disk."""
        with self.changing:
            lines = self._merged()
            revision = 1 + max(lines[_REVISION].dropna(), default=0)
            lines = lines.reindex(lines.index.union([case], sort=False))
            lines.loc[case, _GIVEN] = [label, label if is_new_class else None, revision]
            self._write(lines)

    def _merged(self) -> pd.DataFrame:
        """The sheet as it is now, after putting back the labels that were written later than its rows."""
        found, last = self._read(self.path), self._lines
        is_lost = last[_REVISION].fillna(0) > found[_REVISION].reindex(last.index).fillna(0)
        if is_lost.any():
            lost = last[is_lost]
            found = pd.concat([found, lost.drop(found.index, errors="ignore")])
            found.loc[lost.index, _GIVEN] = lost[_GIVEN]
            self._write(found)
            self.restored += len(lost)
        return found

    def _read(self, path: Path) -> pd.DataFrame:
        lines = pd.DataFrame(columns=[ID, "label"], dtype="str")
        if path.exists() and path.stat().st_size:
            lines = read_sheet(path, Options(), [ID]).cells
        if ID not in lines or "label" not in lines:
            raise InputError(f"{path} holds something else than labels, which would be lost. Choose another name.")
        ids = lines[ID].fillna(f"added-{secrets.token_hex(4)}-" + lines.index.to_series().astype("str"))
        if ids.duplicated().any():
            raise InputError(f"{path} has several rows for {listed(ids[ids.duplicated()])}. Keep one for each.")
        columns = pd.Index(["label", *self._cases, *lines, *_GIVEN]).unique().drop(ID)
        lines = lines.set_index(ids).reindex(columns=columns).astype("str")
        lines[self._numbers] = lines[self._numbers].replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
        return lines.assign(**{_REVISION: pd.to_numeric(lines[_REVISION], errors="coerce").astype("Int64")})

    def _write(self, lines: pd.DataFrame) -> None:
        cells, own = lines.astype(object), lines.index.intersection(self._cases.index)
        cells.loc[own, self._cases.columns] = self._cases.loc[own].astype(object)
        text = csv_text(cells.assign(**{ID: cells.index}))
        private = [self._copy] if self.path.exists() else [self._copy, self.path]
        with replacing_all([self.path, self._copy], private) as scratches:
            for scratch in scratches:
                scratch.write_text(text, "utf-8-sig")  # Without the mark, Excel garbles accents.
        self._lines = self._read(self._copy)
