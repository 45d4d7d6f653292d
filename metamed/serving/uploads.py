"""What a client sent, as a cohort. Nothing that a client wrote is ever taken for a path.

Files and sheets go to `predictor.read`, as they do from Python and the command line.
"""

import math
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import pandas as pd

from metamed.adaptation.predictor import Predictor
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.formats import files_under, is_scan
from tasksets.common.limits import MAX_PIXELS
from tasksets.common.options import Options
from tasksets.inputs.base import Schema
from tasksets.inputs.files.source import forget
from tasksets.inputs.sequences.notes import NoteSchema
from tasksets.scans.decode import layout
from tasksets.scans.uploads import copy_into
from tasksets.sheets.columns import matching_all
from tasksets.sheets.sheet import is_sheet, read_sheet

MOST_INPUTS = 1000  # Files or rows in a request.
Row = dict[str, Any]


class Upload(NamedTuple):
    """An open file under the name that its client gave it."""

    name: str
    file: IO[bytes]

    def read(self, size: int = -1) -> bytes:
        return self.file.read(size)

    def unpacked_size(self) -> int:
        """The bytes that a workbook or another archive holds. Any other file counts as 0."""
        try:
            with zipfile.ZipFile(self.file) as archive:
                return sum(each.file_size for each in archive.infolist())
        except zipfile.BadZipFile:
            return 0
        finally:
            self.file.seek(0)


@contextmanager
def scratch() -> Iterator[Path]:
    """A private folder that is erased, with all that was remembered of its files, when the block ends."""
    with TemporaryDirectory(prefix="metamed-") as name:
        try:
            yield Path(name)
        finally:
            forget(Path(name))


def schema_of(predictor: Predictor) -> Schema:
    if (schema := predictor.scorer.encoder.schema) is None or not (schema.takes_files or schema.fields):
        raise InputError("This predictor takes bare arrays, which a client cannot send. Adapt it to files or a sheet.")
    return schema


def read_rows(predictor: Predictor, rows: list[Row], together: bool) -> Cohort:
    """Each row is a sheet of its own, so that no other row bears on its decimal mark or its order of dates."""
    if (schema := schema_of(predictor)).takes_files:
        raise InputError(f"This predictor takes {schema.description}. Send each as a part called file.")
    for row in rows:
        _columns(schema, row)
    frame = pd.DataFrame(rows)
    if together:
        return _read_bag(predictor, frame)
    # JSON's own numbers and plain categories can be read in one way only, so such rows are read at once.
    stored = frame.dtypes.astype("str").map({"float64": "number", "int64": "number", "str": "category"})
    is_plain = all(len(row) == frame.shape[1] for row in rows) and all(
        name in frame and (stored[name] == kind or frame[name].isna().all()) for name, kind in schema.fields.items()
    )
    return predictor.read(frame if is_plain else [pd.DataFrame([row]) for row in rows])


def read_files(predictor: Predictor, uploads: list[Upload], folder: Path, row: Row, together: bool) -> Cohort:
    """One case's files, after saving them in `folder`. `row` has the fields that go with it, such as a question."""
    first, *others = (copy_into(folder, upload) for upload in uploads)  # type: ignore[arg-type]
    for other in others:  # A record's files find each other by name, so they go side by side.
        beside = first.with_name(other.name)
        other.rename(beside.with_stem(other.parent.name) if beside.exists() else beside)
    schema, path, files = schema_of(predictor), first.parent if others else first, files_under(first.parent)
    if isinstance(schema, NoteSchema) and path.suffix.lower() in schema.suffixes:
        return predictor.read([path])
    if not schema.takes_files and is_sheet(path):
        cells = read_sheet(path, Options(most_rows=MOST_INPUTS), schema.fields).cells
        _columns(schema, cells.columns)
        return _read_bag(predictor, cells) if together else predictor.read(path)
    # A sheet would name other files of this machine.
    if any(is_sheet(file) or file.suffix.lower() == ".npz" for file in files):
        raise InputError(f"This predictor takes {schema.description}. Send those, and no text or sheet.")
    if (pixels := sum(map(_pixels, filter(is_scan, files)))) > MAX_PIXELS:
        raise InputError(f"It has {pixels:,} pixels in all, and the limit is {MAX_PIXELS:,}. Crop it or shrink it.")
    if schema.takes_files and schema.fields:
        fields = {name: row[column] for name, column in _columns(schema, row).items()}  # Another might name files.
        return predictor.read(pd.DataFrame([fields | {"path": str(path)}]), path="path")
    return predictor.read([path])


def _read_bag(predictor: Predictor, rows: pd.DataFrame) -> Cohort:
    return predictor.read(rows.assign(bag="the rows"), bag="bag")


def reworded(text: str, folder: Path) -> str:
    """A message in the client's terms: a saved file by its name, and a row as a row."""
    for each in folder.iterdir():
        text = text.replace(f"{each}{os.sep}", "").replace(str(each), "the files")
    return re.sub(r"(row \d+ of )?the DataFrame", "the row", re.sub(r"Row \d+ of the DataFrame", "The row", text))


def _pixels(file: Path) -> int:
    with suppress(InputError):  # Its reader will say what is wrong. A slide's reads a tile at a time.
        return math.prod(layout(file).shape[:3])
    return 0


def _columns(schema: Schema, given: Iterable[str]) -> dict[str, Any]:
    """The given name of each field. All must be there, or a reader might look for the input in a file instead."""
    found = matching_all(schema.fields, list(given))
    if missing := [name for name, column in found.items() if column is None]:
        raise InputError(f"This predictor needs {listed(missing)}. Add each, and leave it empty if it is not known.")
    return found
