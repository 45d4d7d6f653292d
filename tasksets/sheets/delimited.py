"""CSV and its relatives, as a grid of text."""

import csv
import io
import re
from collections import Counter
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
    csv.field_size_limit(2**30)  # A cell may hold a long note, and with a wrong separator a whole line.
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
    if width > 1 and len(grid) <= text.removesuffix("\n").count("\n"):  # Some cell holds several lines.
        _check_quotes(path, grid, separator)
    return grid, separator


def _widths(lines: list[str], separator: str) -> list[int]:
    rows = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    return [len(row) for row in rows if row]


def _separator(head: list[str], known: set[str]) -> str:
    """The separator that gives most lines one number of cells. Titles and decimal commas mislead `csv.Sniffer`."""
    first = next((line for line in head if line.strip()), "")
    if declared := re.match(r'"?sep=(.)', first):
        return declared[1]
    # Those that divide an early line into a header go before the others.
    with_header = [each for each in _SEPARATORS if any(count_known(line.split(each), known) > 1 for line in head[:20])]
    if loose(first) in known and not with_header and set(first).isdisjoint(_SEPARATORS):
        return "\x1f"  # A sheet of one column, whose cells may hold anything.

    def lines_alike(separator: str) -> int:
        return max(Counter(width for width in _widths(head, separator) if width > 1).values(), default=0)

    return max(with_header or _SEPARATORS, key=lines_alike)


def _check_quotes(path: Path, grid: pd.DataFrame, separator: str) -> None:
    """Refuse a stray quote, which swallows the rows up to the next one while the parser sees nothing wrong."""
    for _, column in grid.items():
        cells = column[column.str.contains("\n", regex=False)]
        swallowed = cells.str.count(re.escape(separator)) >= (grid.shape[1] - 1) * cells.str.count("\n")
        # Prose puts a space after its commas.
        swallowed &= ~cells.str.contains(separator + " ", regex=False)
        if swallowed.any():
            raise InputError(
                f'Row {swallowed.idxmax()} of "{path}" opens a quote that runs on into the next rows. Remove the quote.'
            )
