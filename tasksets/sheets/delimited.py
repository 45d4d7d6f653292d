"""CSV and its relatives, as a grid of text."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import Options, check_rows
from tasksets.common.text import read_text
from tasksets.sheets.columns import count_known, loose
from tasksets.sheets.headers import HEADER_ROWS

MOST_BYTES = 2**30
_SEPARATORS = "\t;,|"
_LINES_TO_JUDGE_BY = 60


def read_delimited(path: Path, options: Options, known: set[str]) -> tuple[pd.DataFrame, str]:
    """The cells, indexed by the row numbers that a spreadsheet would show, and their separator.

    `known` holds the names that a header is likely to have.
    """
    text = read_text(path, MOST_BYTES, options.encoding)
    if text.startswith("version https://git-lfs"):
        raise InputError(f'"{path}" is a Git LFS pointer, not the sheet. Fetch it with "git lfs pull".')
    if "\0" in text[:2]:
        raise InputError(f'"{path}" is not UTF-8 text. Save it as UTF-8, or give encoding=, such as "utf-16-le".')
    # The parser would end a cell at a NUL, which fixed-width exports pad with.
    text = text.replace("\0", "")
    if not text.strip():
        raise InputError(f'"{path}" is empty. Export it again.')
    csv.field_size_limit(max(csv.field_size_limit(), 2**22))  # A cell may hold a long note.
    head = text.split("\n", _LINES_TO_JUDGE_BY)[:_LINES_TO_JUDGE_BY]
    try:
        separator = _separator(head, known)
        width = max(_widths(head, separator))
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            nrows=options.most_rows and options.most_rows + HEADER_ROWS + 1,
            dtype="str",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(
            f'"{path}" is not a regular sheet ({cause}). Close every quote, and quote each cell that holds a separator.'
        ) from error
    check_rows(f'"{path}"', len(grid) - HEADER_ROWS, options.most_rows)
    grid.index += 1
    if not text.endswith("\n") and len(grid) > 2:
        before, last = (len(line.split(separator)) for line in text.rsplit("\n", 2)[1:])
        if 1 < last < before == width and len(set(_widths(head[-10:-1], separator))) == 1:
            raise InputError(f'"{path}" is cut short in its last row, {len(grid)}. Copy or export it again.')
    _check_quotes(path, grid, separator, text.count("\n") + (text[-1] != "\n"))
    return grid, separator


def _widths(lines: list[str], separator: str) -> list[int]:
    rows = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    return [len(row) for row in rows if row]


def _separator(head: list[str], known: set[str]) -> str:
    """The separator that gives most lines one number of cells. Titles and decimal commas mislead `csv.Sniffer`."""
    first = next((line for line in head if line.strip()), "")
    if declared := re.match(r'"?sep=(.)', first):
        return declared[1]
    if not set(first) & set(_SEPARATORS) and loose(first) in known and not _has_header(head, known):
        return "\x1f"  # A sheet of one column, whose cells may hold anything.

    def merit(separator: str) -> tuple[bool, int]:
        if not any(separator in line for line in head):
            return False, 0
        try:
            lines = Counter(width for width in _widths(head, separator) if width > 1)
        except csv.Error:  # It leaves a wide sheet's line as one cell, longer than any may be.
            return False, 0
        return _has_header(head, known, separator), max(lines.values(), default=0)

    return max(_SEPARATORS, key=merit)


def _has_header(lines: list[str], known: set[str], separators: str = _SEPARATORS) -> bool:
    rows = (line.split(separator) for line in islice(lines, 20) for separator in separators)
    return any(len(row) > 1 and count_known(row, known) >= 2 for row in rows)


def _check_quotes(path: Path, grid: pd.DataFrame, separator: str, lines: int) -> None:
    """Refuse a stray quote, which swallows the rows up to the next one while the parser sees nothing wrong."""
    if len(grid) == lines or grid.shape[1] < 2:
        return
    for _, column in grid.items():
        cells = column[column.str.contains("\n", regex=False)]
        swallowed = cells.str.count(re.escape(separator)) >= (grid.shape[1] - 1) * cells.str.count("\n")
        # Prose puts a space after its commas.
        swallowed &= ~cells.str.contains(separator + " ", regex=False)
        if swallowed.any():
            raise InputError(
                f'Row {swallowed.idxmax()} of "{path}" opens a quote that runs on into the next rows. Remove the quote.'
            )
