"""Writing the sheet that an expert fills in, and saying how it is read back."""

import io
import os
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation.predictor import Predictor
from metamed.cli.options import Reading
from metamed.core.output import check_writable, csv_text, write_file
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.reading.cohorts import read_labelled
from tasksets.reading.inputs import read_inputs
from tasksets.reading.labelling_sheets import ID, LabellingSheets
from tasksets.sheets.sheet import is_sheet, read_sheet

_LONGEST_CELL = 32_767


def check_new(out: Path) -> None:
    if check_writable(out).exists():
        raise InputError(f"{out} exists, and may hold an expert's labels. Choose another name for --out.")
    if out.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"{out} must end in .xlsx or .csv. Choose such a name.")


def sheets_of(cases: Cohort, model: Learner | Predictor | str) -> LabellingSheets:
    """With the columns that the model needs, if it has seen data."""
    learner = model.learner if isinstance(model, Predictor) else model
    return LabellingSheets(cases, None if isinstance(learner, str) else learner.encoder.schema)


def write_sheet(frame: pd.DataFrame, out: Path) -> None:
    """The sheet is about patients, so it is its owner's alone."""
    # Without the byte order mark, Excel garbles accents.
    content = csv_text(frame).encode("utf-8-sig") if out.suffix.lower() == ".csv" else _workbook(frame)
    check_new(out)  # Encoding a pool takes long enough for a file to appear.
    write_file(out, content, private=True)


def _workbook(frame: pd.DataFrame) -> bytes:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    for name, column in frame.items():
        if any(len(text) > _LONGEST_CELL or ILLEGAL_CHARACTERS_RE.search(text) for text in map(str, [name, *column])):
            raise InputError(
                f'A cell of "{name}" has a control character or over {_LONGEST_CELL:,} characters, which Excel cannot '
                "hold. End --out in .csv."
            )
    with pd.ExcelWriter(file := io.BytesIO(), engine="openpyxl") as writer:
        frame.to_excel(writer, sheet_name="cases", index=False, freeze_panes=(1, 1))
        sheet = writer.sheets["cases"]
        for name, cells in zip(frame, sheet.columns, strict=True):
            sheet.column_dimensions[cells[0].column_letter].width = 80 if name == "path" else 20
            for cell in cells:
                # Text stays text: "=a" is no formula, and a label typed as "1-2" no date.
                if isinstance(cell.value, str):
                    cell.data_type, cell.number_format = "s", "@"
                if name == "path" and cell.row > 1:
                    cell.hyperlink = Path(cell.value).as_uri()
    return file.getvalue()


def next_command(words: list[str | Path], options: dict[str, Any], model: Path) -> str:
    """The command that reads the filled sheet. It writes to `model`, numbered if a file has that name."""
    for name, value in options.items():
        for each in filter(None, value if isinstance(value, list | tuple) else [value]):
            words += [f"--{name.replace('_', '-')}", each]
    stem, number = re.sub(r"-\d+$", "", model.stem), 1
    while model.exists():
        number += 1
        model = model.with_stem(f"{stem}-{number}")
    return shlex.join(map(str, ["metamed", *words, "--out", model]))


def read_examples(source: str, pool: Cohort, reading: Reading) -> Cohort:
    """Cases of the pool's kind, with any labels that they have. They may be on a sheet that was written of it."""
    path = Path(source).expanduser()
    if ID in (cells := _cells(path, reading)):
        reading = pool.source.sheet_options(list(cells))
    elif path.is_file() and not is_sheet(path) and path.suffix != ".npz":
        return read_inputs(source, pool.schema)
    found = Cohort.read(source, **reading)
    return found.conformed(pool.schema)


def read_further(source: str, predictor: Predictor, reading: Reading) -> Cohort:
    """Labelled cases for a predictor. If they are on a labelling sheet, their folder may have been renamed since."""
    schema, cells = predictor.learner.encoder.schema, _cells(Path(source).expanduser(), reading)
    if ID in cells and "path" in cells and "files" not in reading:
        for folder in _renamed_folders([Path(path) for path in cells["path"].dropna()]):
            cases = read_labelled(source, schema, **reading, files=folder)
            # An id is a digest of its file's content, so another folder with the same names is not mistaken for it.
            if LabellingSheets(cases.without_labels()).frame(np.arange(len(cases)))[ID].tolist() == cells[ID].tolist():
                return cases
    return read_labelled(source, schema, **reading)


def _renamed_folders(files: list[Path]) -> list[Path]:
    """Where a folder above the files is gone, those beside it that hold files of the same names."""
    gone = next((each for each in reversed(files[0].parents) if not each.exists()), None) if files else None
    if gone is None or not gone.is_absolute() or not all(file.is_relative_to(gone) for file in files):
        return []
    beside = sorted(gone.parent.iterdir())
    return [each for each in beside if all(os.path.exists(each / file.relative_to(gone)) for file in files)]  # noqa: PTH110


def _cells(path: Path, reading: Reading) -> pd.DataFrame:
    """Those of what may be a labelling sheet, which is always UTF-8."""
    might_be = is_sheet(path) and not {"encoding", "sheet"} & set(reading)
    return read_sheet(path, Options(), [ID]).cells if might_be else pd.DataFrame()
