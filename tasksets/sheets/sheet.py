"""Sheets as people save them, reduced to named columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.limits import check_file_size
from tasksets.common.options import Options, check_rows
from tasksets.common.splits import Rows
from tasksets.common.text import as_strings, stacked, tidy, unstacked
from tasksets.sheets.columns import count_known, known_names
from tasksets.sheets.delimited import read_delimited
from tasksets.sheets.headers import HEADER_ROWS, find_header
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
    categories: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def text(self, column: str) -> pd.Series:
        return as_strings(self.cells[column])


class _Page:
    """A file's or a worksheet's cells, as one run of text. A DataFrame is slow to take rows from if it is wide.

    Attributes:
        numbers: The row numbers that the user sees.
        filled: `[rows, columns]`, false for a blank cell.
        rows: The indices of the rows that are not blank.
        first: The first few of those, among which is the header.
    """

    def __init__(self, grid: pd.DataFrame) -> None:
        self.text, self.numbers = _clean(stacked(grid)), grid.index
        self.filled = self.text.notna().to_numpy().reshape(grid.shape, order="F")
        self.rows = np.flatnonzero(self.filled.any(axis=1))
        self.first = self.cells(self.rows[:HEADER_ROWS]).tolist()

    def cells(self, rows: Rows) -> NDArray[Any]:
        """These rows' text `[rows, columns]`, with "" for a blank cell."""
        positions = rows[:, None] + len(self.numbers) * np.arange(self.filled.shape[1])
        return self.text.take(positions.ravel()).fillna("").to_numpy(object).reshape(positions.shape)

    def rows_with(self, cell: str, column: int) -> Rows:
        """The rows that have this text in a column."""
        height = len(self.numbers)
        return np.flatnonzero(self.text.iloc[column * height : (column + 1) * height] == cell)

    def frame(self, rows: Rows, columns: list[int]) -> pd.DataFrame:
        """These rows and columns, which are in their order."""
        chosen = np.zeros_like(self.filled)
        chosen[rows[:, None], columns] = True
        return unstacked(self.text[chosen.ravel("F")], self.numbers[rows], columns)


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
    sheet = _read(source, options, expected)
    rows, sheet.cells = len(sheet.cells), by_visit(sheet.cells, sheet.name)
    check_rows(sheet.name, rows, options.most_rows)
    if len(sheet.cells) < rows:
        sheet.notes.append(
            f"The {rows:,} rows of REDCap's events and repeating forms were joined into {len(sheet.cells):,}."
        )
    return sheet


def _read(source: Path | pd.DataFrame, options: Options, expected: Iterable[str]) -> Sheet:
    if isinstance(source, pd.DataFrame):
        if source.empty:
            raise InputError("The DataFrame is empty. Give at least one row.")
        return _from_frame(source, "the DataFrame", Path.cwd(), first_row=0)
    name, folder, suffix = f'"{source}"', source.absolute().parent, source.suffix.lower()
    if suffix in _REFUSED:
        raise InputError(f"{name} is in a format that is not read. Save it as .xlsx or as CSV.")
    if suffix not in _WORKBOOKS:
        options.refuse("a file with no worksheets", "sheet")
    if suffix in _PARQUET:
        return _from_frame(_read_parquet(source, options.most_rows), name, folder, first_row=1)
    given = (options.label, options.patient, options.site, options.group, options.path, options.terms)
    hints = known_names([*expected, *options.features, *given])
    if suffix in _WORKBOOKS:
        check_file_size(source, 2**30)
        pages = {title: _Page(grid) for title, grid in read_workbook(source, options).items()}
        return _below_header(_only_table(pages, hints, name), hints, name, folder, separator="")
    grid, separator = read_delimited(source, options, hints)
    return _below_header(_Page(grid), hints, name, folder, separator)


def _read_parquet(path: Path, most_rows: int | None) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    check_file_size(path, 2**33)
    try:
        header = pyarrow.parquet.read_metadata(path)
        check_rows(f'"{path}"', header.num_rows, most_rows)
        if (cells := header.num_rows * header.num_columns) <= MOST_CELLS:
            # Nullable types keep long ids exact, which floats would round once one is missing.
            return pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f'"{path}" cannot be read as Parquet ({error}). Export it again.') from error
    raise InputError(f'"{path}" has {cells:,} cells, and the limit is {MOST_CELLS:,}. Split it.')


def _from_frame(frame: pd.DataFrame, name: str, folder: Path, first_row: int) -> Sheet:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns.tolist()]
    cells = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame))).set_axis(range(len(names)), axis="columns")
    types = frame.dtypes.tolist()
    if indices := [index for index, dtype in enumerate(types) if dtype.kind not in "biufmM"]:
        text = pd.DataFrame({index: _joined(cells[index]) for index in indices}, copy=False)
        text = unstacked(_clean(stacked(text)), text.index, indices)
        cells = pd.concat([cells.drop(columns=indices), text], axis="columns").sort_index(axis="columns")
    names = _tidy_names(names)
    categories = tuple(names[index] for index in indices if types[index].name == "category")
    # A copy has one block for each type. Of a frame in many blocks, pandas warns whenever a column is added.
    return _named(Sheet(cells.copy(), name, folder, categories=categories), names)


def _joined(column: pd.Series) -> pd.Series:
    """Text, with a list in a cell written as in a CSV."""
    if column.dtype == object:
        column = column.map(lambda x: "|".join(map(str, x)) if isinstance(x, list | tuple | np.ndarray) else x)
    return as_strings(column)


def _clean(text: pd.Series) -> pd.Series:
    """The text stripped, missing where blank, and without the mark that `as_text` adds."""
    text = text.str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
    return text.where(text != "")


def _only_table(pages: dict[str, _Page], hints: set[str], name: str) -> _Page:
    filled = [title for title, page in pages.items() if page.first]
    likely = [title for title in filled if any(count_known(row, hints) >= 2 for row in pages[title].first)] or filled
    if len(likely) > 1:
        raise InputError(f'{name} has the worksheets {listed(likely)}. Choose one, as in sheet="{likely[0]}".')
    return pages[likely[0]] if likely else _Page(pd.DataFrame())


def _below_header(page: _Page, hints: set[str], name: str, folder: Path, separator: str) -> Sheet:
    if not page.first:
        raise InputError(f"{name} is empty. Export it again.")
    numbers, notes = page.numbers[page.rows], []
    names, top, below = find_header(page.first, numbers, hints)
    if top or below > 1:
        rows = f"Row {numbers[top]} was" if below == top + 1 else f"Rows {numbers[top]} and {numbers[top + 1]} were"
        notes.append(f"{rows} taken for the header{', and the rows above it were skipped' * bool(top)}.")
    body, last = page.rows[below:], int(np.flatnonzero(names)[-1])
    if len(beyond := body[page.filled[body, last + 1 :].any(axis=1)]):
        raise InputError(
            f"Row {page.numbers[beyond[0]]} of {name} has a cell beyond the last column, {listed([names[last]])}. "
            "Name every column, and quote each cell that holds the separator."
        )
    if np.count_nonzero(names) > 1 and (again := _repeats_of(page.first[top:below], page, body)):
        notes.append(f"{counted(len(again), 'repeat')} of the header skipped.")
        body = body[~np.isin(body, again)]
    if list(filter(None, page.cells(body[-1:]).ravel())) == ["```"]:
        body = body[:-1]
    if len(body) > 1 and _ends_with_total(page, body):
        notes.append(f"Row {page.numbers[body[-1]]} holds totals, and was skipped.")
        body = body[:-1]
    if not len(body):
        raise InputError(f"{name} has a header and no rows. Export it again.")
    kept = [index for index, title in enumerate(names) if title or page.filled[body, index].any()]
    sheet = Sheet(page.frame(body, kept), name, folder, separator, notes=notes)
    return _named(sheet, _tidy_names([names[index] for index in kept]))


def _repeats_of(header: list[list[str]], page: _Page, body: Rows) -> list[int]:
    """The rows that a second export's header left, where it was appended."""
    found = []
    for names in header:
        last = int(np.flatnonzero(names)[-1])
        alike = page.rows_with(names[last], last)
        alike = alike[np.isin(alike, body)]
        found += alike[(page.cells(alike) == names).all(axis=1)].tolist()
    return found


def _ends_with_total(page: _Page, body: Rows) -> bool:
    columns = np.flatnonzero(page.filled[body[-1]])
    word, *others = page.cells(body[-1:])[0, columns]
    if not re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", word, re.IGNORECASE):
        return False
    # "total" is also a kind of resection, but then it recurs, or the row is as full as any other.
    alone = np.isin(page.rows_with(word, columns[0]), body).sum() == 1
    sparse = len(columns) < page.filled[body[:100]].any(axis=0).sum()
    return bool(alone and sparse and not any(re.search("[A-Za-z]{2}", cell) for cell in others))


def _tidy_names(names: list[str]) -> list[str]:
    return [name or f"Unnamed: {index}" for index, name in enumerate(tidy(pd.Series(names, dtype="str")).tolist())]


def _named(sheet: Sheet, names: list[str]) -> Sheet:
    if twice := [name for name, count in Counter(names).items() if count > 1 and name != COMPLETE]:
        raise InputError(f"{sheet.name} has two columns called {listed(twice)}. Rename or remove one.")
    sheet.cells.columns = names
    if COMPLETE in names:
        sheet.cells = sheet.cells.drop(columns=COMPLETE)
    return sheet
