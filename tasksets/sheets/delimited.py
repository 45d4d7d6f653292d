"""CSV and its relatives, as a grid of text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tasksets.common.errors import InputError
from tasksets.common.options import Options, check_rows
from tasksets.common.text import read_text
from tasksets.sheets.columns import count_known, loose
from tasksets.sheets.headers import HEADER_ROWS, Grid

MOST_BYTES = 2**30
_SEPARATORS = "\t;,|"
_LINES_TO_JUDGE_BY = 60


def read_delimited(path: Path, options: Options, known: set[str]) -> tuple[Grid, str]:
    """The file's cells, and their separator.

    `known` holds the names that a header is likely to have.
    """
    text = read_text(path, MOST_BYTES, options.encoding)
    if text.startswith("version https://git-lfs"):
        raise InputError(f'"{path}" is a Git LFS pointer, not the sheet. Fetch it with "git lfs pull".')
    if "\0" in text[:2]:
        raise InputError(f'"{path}" is not UTF-8 text. Save it as UTF-8, or give encoding=, such as "utf-16-le".')
    text = text.replace("\0", "")  # Fixed-width exports pad with it.
    if not text.strip():
        raise InputError(f'"{path}" is empty. Export it again.')
    csv.field_size_limit(2**30)  # A cell may hold a long note, and with a wrong separator a whole line.
    lines = [*text.split("\n"), ""]  # The blank line ends up in a cell only if a quote is left open.
    separator = _separator(lines[:_LINES_TO_JUDGE_BY], known)
    *rows, end = islice(_rows(lines, separator), options.most_rows and options.most_rows + HEADER_ROWS + 3)
    check_rows(f'"{path}"', len(rows) - HEADER_ROWS - 1, options.most_rows)
    if end:
        raise InputError(
            f'"{path}" is not a regular sheet: row {len(rows) + 1} runs on to its end. '
            "Close every quote, and quote each cell that holds a separator."
        )
    width = max(map(len, rows))
    if 1 < len(rows[-1]) < width and len(rows) > 2 and {len(row) for row in rows[-10:-1] if row} == {width}:
        raise InputError(f'"{path}" is cut short in its last row, {len(rows)}. Copy or export it again.')
    if width > 1 and len(rows) + 1 < len(lines):  # Some cell holds several lines.
        for number, row in enumerate(rows, start=1):
            if any(_swallows_rows(cell, separator, width) for cell in row if "\n" in cell):
                raise InputError(
                    f'Row {number} of "{path}" opens a quote that runs on into the next rows. Remove the quote.'
                )
    return dict(enumerate(rows, start=1)), separator


def _rows(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)


def _separator(head: list[str], known: set[str]) -> str:
    """The separator that gives most lines one number of cells. Titles and decimal commas mislead `csv.Sniffer`."""
    first = next((line for line in head if line.strip()), "")
    if declared := re.match(r'"?sep=([^"])', first):
        return declared[1]

    def divides_a_header(separator: str) -> bool:
        return any(count_known(line.split(separator), known) > 1 for line in head[:20] if separator in line)

    with_header = list(filter(divides_a_header, _SEPARATORS))  # These go before the others.
    if loose(first) in known and not with_header and set(first).isdisjoint(_SEPARATORS):
        return "\x1f"  # A sheet of one column, whose cells may hold anything.

    def lines_alike(separator: str) -> int:
        return max(Counter(len(row) for row in _rows(head, separator) if len(row) > 1).values(), default=0)

    return max(with_header or _SEPARATORS, key=lines_alike)


def _swallows_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell of several lines is whole rows that a stray quote took in. Prose puts a space after its commas."""
    return cell.count(separator) >= (width - 1) * cell.count("\n") and separator + " " not in cell
