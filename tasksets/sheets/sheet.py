"""Sheets as people save them, reduced to named columns."""

import gc
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from tasksets.common.errors import InputError, listed
from tasksets.common.limits import check_file_size
from tasksets.common.options import ROLES, Options, check_rows
from tasksets.common.text import as_strings, stacked, tidy, unstacked
from tasksets.sheets.columns import KNOWN_NAMES, count_known, loose
from tasksets.sheets.delimited import read_delimited
from tasksets.sheets.headers import HEADER_ROWS, Grid, split_header
from tasksets.sheets.redcap import COMPLETE, by_visit
from tasksets.sheets.workbooks import MOST_CELLS, read_workbook

_WORKBOOKS, _PARQUET, _REFUSED = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".xls", ".ods", ".xlsb", ".numbers")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *_WORKBOOKS, *_PARQUET, *_REFUSED)

_FORMULA = r"'*[=+\-@\t\r]"


@dataclass
class Sheet:
    """The cells below a header.

    Attributes:
        cells: Indexed by the row numbers that the user sees. Text is stripped, and missing where blank.
            A DataFrame's or Parquet file's numbers, booleans and dates keep their types.
        name: What messages call the sheet.
        folder: Where its relative paths start.
        separator: What divided the cells, which bears on what 1.234 means. Empty for a workbook.
        categories: The columns that were stored as categories.
    """

    cells: pd.DataFrame
    name: str
    folder: Path
    separator: str = ","
    categories: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def text(self, column: str) -> pd.Series:
        return as_strings(self.cells[column])


def as_text(value: Any) -> Any:
    """Text made safe for a CSV cell: a spreadsheet will not run it as a formula, and `read_sheet` restores it.

    >>> as_text("=1+1"), as_text("melanoma"), as_text(-0.5)
    ("'=1+1", 'melanoma', -0.5)
    """
    return "'" + value if isinstance(value, str) and re.match(_FORMULA, value) else value


def is_sheet(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_sheet(source: Path | pd.DataFrame, options: Options, expected: Iterable[str] = ()) -> Sheet:
    """The sheet in a file or a DataFrame. `expected` names columns that help to find its header."""
    if isinstance(source, Path):
        sheet = _read_file(source, options, expected)
    elif source.empty:
        raise InputError("The DataFrame is empty. Give at least one row.")
    else:
        sheet = _from_frame(source, "the DataFrame", Path.cwd(), first_row=0)
    rows, sheet.cells = len(sheet.cells), by_visit(sheet.cells, sheet.name)
    check_rows(sheet.name, rows, options.most_rows)
    if len(sheet.cells) < rows:
        sheet.notes.append(
            f"The {rows:,} rows of REDCap's events and repeating forms were joined into {len(sheet.cells):,}."
        )
    return sheet


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Pause Python's search for cyclic garbage. It would walk a long sheet's rows again and again, and find none."""
    if not gc.isenabled():  # Whoever paused it, such as another thread, also resumes it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_cycle_collection()
def _read_file(path: Path, options: Options, expected: Iterable[str]) -> Sheet:
    name, folder, suffix = f'"{path}"', path.absolute().parent, path.suffix.lower()
    if suffix in _REFUSED:
        raise InputError(f"{name} is in a format that is not read. Save it as .xlsx or as CSV.")
    if suffix not in _WORKBOOKS:
        options.refuse("a file with no worksheets", "sheet")
    if suffix in _PARQUET:
        return _from_frame(_read_parquet(path, options.most_rows), name, folder, first_row=1)
    given = [*expected, *options.features, *(options[role] for role in (*ROLES, "path", "terms"))]
    hints = KNOWN_NAMES | {loose(column) for column in given if isinstance(column, str)}
    if suffix in _WORKBOOKS:
        grid, separator = _only_table(read_workbook(path, options), hints, name), ""
    else:
        grid, separator = read_delimited(path, options, hints)
    notes: list[str] = []
    names, rows = split_header(grid, hints, name, notes)
    kept = [index for index, title in enumerate(names) if title or any(row[index] for row in rows.values())]
    by_row = pyarrow.array(chain.from_iterable(rows.values()), pyarrow.large_string())
    by_column = by_row.take(np.arange(len(by_row)).reshape(len(rows), -1).T[kept].ravel())
    cells = unstacked(_clean(pd.Series(by_column, dtype="str")), pd.Index(list(rows)), kept)
    cells.columns = [names[index] for index in kept]
    return Sheet(_named(cells, name), name, folder, separator, notes=notes)


def _read_parquet(path: Path, most_rows: int | None) -> pd.DataFrame:
    from pyarrow import parquet

    check_file_size(path, 2**33)
    try:
        header = parquet.read_metadata(path)
        check_rows(f'"{path}"', header.num_rows, most_rows)
        if (cells := header.num_rows * header.num_columns) <= MOST_CELLS:
            # Nullable types keep long ids exact, which floats would round once one is missing.
            return pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f'"{path}" cannot be read as Parquet ({error}). Export it again.') from error
    raise InputError(f'"{path}" has {cells:,} cells, and the limit is {MOST_CELLS:,}. Split it.')


def _from_frame(frame: pd.DataFrame, name: str, folder: Path, first_row: int) -> Sheet:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = _named(frame.reset_index(levels), name).set_axis(range(first_row, first_row + len(frame)))
    others = [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biufmM"]
    text = stacked(pd.DataFrame({column: _joined(frame[column]) for column in others}, copy=False))
    parts = frame.drop(columns=others), unstacked(_clean(text), frame.index, others)
    cells = pd.concat(parts, axis="columns")[frame.columns]
    # A copy has one block for each type. Of a frame in many blocks, pandas warns whenever a column is added.
    return Sheet(cells.copy(), name, folder, categories=list(frame.select_dtypes("category")))


def _joined(column: pd.Series) -> pd.Series:
    """The column as text, with a list in a cell written as in a CSV file."""
    if column.dtype == object:
        column = column.map(lambda x: "|".join(map(str, x)) if isinstance(x, list | tuple | np.ndarray) else x)
    return as_strings(column)


def _clean(text: pd.Series) -> pd.Series:
    """The text stripped, missing where blank, and without the mark that `as_text` adds."""
    text = text.str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return text.where(text != "")


def _only_table(pages: dict[str, Grid], hints: set[str], name: str) -> Grid:
    """The one worksheet that has a header of known names, or else the one that is not empty."""
    heads = {title: list(grid.values())[:HEADER_ROWS] for title, grid in pages.items()}
    likely = [title for title, rows in heads.items() if any(count_known(row, hints) >= 2 for row in rows)]
    likely = likely or [title for title, rows in heads.items() if "".join(chain(*rows)).strip()]
    if len(likely) > 1:
        raise InputError(f'{name} has the worksheets {listed(likely)}. Choose one, as in sheet="{likely[0]}".')
    return pages[likely[0]] if likely else {}


def _named(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """The cells, each column of which is given a tidy name of its own."""
    written = [" ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in cells.columns.tolist()]
    names = _clean(tidy(pd.Series(written, dtype="str")))
    names = names.fillna("Unnamed: " + names.index.to_series().astype("str"))
    cells.columns = names  # In place, since each of pandas' methods would copy a wide table column by column.
    if COMPLETE in cells:
        cells = cells.drop(columns=COMPLETE)
    if len(twice := cells.columns[cells.columns.duplicated()].unique()):
        raise InputError(f"{name} has two columns called {listed(twice)}. Rename or remove one.")
    return cells
