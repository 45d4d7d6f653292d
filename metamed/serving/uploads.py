"""What a client sent, as a cohort. Nothing that a client wrote is ever taken for a path."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from metamed.adaptation.predictor import Predictor
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.formats import files_under, is_scan
from tasksets.common.limits import MAX_PIXELS
from tasksets.common.options import Options
from tasksets.common.text import read_text
from tasksets.inputs.files.source import forget
from tasksets.inputs.schema import Schema
from tasksets.scans.decode import layout
from tasksets.scans.uploads import copy_into
from tasksets.sheets.columns import matching_all
from tasksets.sheets.sheet import is_sheet, read_sheet

MOST_INPUTS = 1000  # Files or rows in a request.
Row = Mapping[str, Any]


class Upload(NamedTuple):
    """An open file under the name that its client gave it."""

    name: str
    file: IO[bytes]

    def read(self, size: int = -1) -> bytes:
        return self.file.read(size)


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


def saved(uploads: Sequence[Upload], folder: Path) -> Path:
    """The one file's path, or for several their folder. Decoders need real files."""
    first, *others = (copy_into(folder, upload) for upload in uploads)  # type: ignore[arg-type]
    for path in others:  # A record's files find each other by name, so they go side by side.
        beside = first.with_name(path.name)
        path.rename(beside.with_name(f"{path.parent.name}-{path.name}") if beside.exists() else beside)
    return first.parent if others else first


def rows_in(schema: Schema, path: Path) -> list[Row] | None:
    """The rows of a file that is a sheet, or one text."""
    if schema.takes_files or not is_sheet(path):
        return None
    if path.suffix.lower() == ".txt" and list(schema.fields.values()) == ["text"]:
        return [dict.fromkeys(schema.fields, read_text(path, 2**24))]
    if len(cells := read_sheet(path, Options(), schema.fields).cells) > MOST_INPUTS:
        raise InputError(f"The sheet has {len(cells):,} rows, and the limit is {MOST_INPUTS:,}. Split it.")
    return _frame(schema, cells).to_dict("records")


def read_rows(predictor: Predictor, rows: Sequence[Row], together: bool) -> Cohort:
    if (schema := schema_of(predictor)).takes_files:
        raise InputError(f"This predictor takes {schema.description}. Send each as a part called file.")
    frame = _frame(schema, pd.DataFrame(rows))
    return predictor.read(frame.assign(bag="the rows"), bag="bag") if together else predictor.read(frame)


def read_files(predictor: Predictor, path: Path, row: Row) -> Cohort:
    """`row` has the fields that go with the file, such as a question."""
    schema, files = schema_of(predictor), files_under(path) if path.is_dir() else [path]
    # A sheet would name other files of this machine.
    if any(is_sheet(file) or file.suffix.lower() == ".npz" for file in files):
        raise InputError(f"This predictor takes {schema.description}. Send those, and no text or sheet.")
    if (pixels := sum(map(_pixels, filter(is_scan, files)))) > MAX_PIXELS:
        raise InputError(f"It has {pixels:,} pixels in all, and the limit is {MAX_PIXELS:,}. Crop it or shrink it.")
    if schema.takes_files and schema.fields:
        return predictor.read(_frame(schema, pd.DataFrame([row])).assign(path=str(path)), path="path")
    return predictor.read([path])


def reworded(text: str, folder: Path) -> str:
    """In the client's terms: a saved file by its name, and a row as a row."""
    for each in folder.iterdir():
        text = text.replace(f"{each}{os.sep}", "").replace(str(each), "the files")
    return re.sub(r"(row \d+ of )?the DataFrame", "the row", re.sub(r"Row \d+ of the DataFrame", "The row", text))


def _pixels(file: Path) -> int:
    with suppress(InputError):  # Its reader will say what is wrong. A slide's reads a tile at a time.
        return math.prod(layout(file).shape[:3])
    return 0


def _frame(schema: Schema, cells: pd.DataFrame) -> pd.DataFrame:
    """The schema's fields and no other column, since another might be taken for one of files."""
    found = matching_all(schema.fields, cells.columns.tolist())
    if missing := [name for name, column in found.items() if column is None]:
        raise InputError(f"This predictor needs {listed(missing)}. Add each, and leave it empty if it is not known.")
    return cells[list(found.values())].set_axis(list(found), axis="columns").replace({np.nan: None})
