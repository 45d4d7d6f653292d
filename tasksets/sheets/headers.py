"""Finding the table in a file's cells: its header, of one row or two, and the rows that hold data."""

import re
from collections import Counter

import numpy as np

from tasksets.common.errors import InputError, counted
from tasksets.sheets.columns import KNOWN_NAMES, count_known
from tasksets.sheets.values import DATE, NO_NUMBER

Grid = dict[int, list[str]]  # The cells of each row, under the number that the user sees.

HEADER_ROWS = 50  # A header is among so many first rows.
_AMOUNT = re.compile(r"[<>]?[+-]?[\d.,]*\d(e[+-]?\d+)? ?%?", re.IGNORECASE)
_MISSING = re.compile(NO_NUMBER, re.IGNORECASE)
_VALUE = re.compile(f"(?!-$)({_AMOUNT.pattern}|{NO_NUMBER}|{DATE})", re.IGNORECASE)


def split_header(grid: Grid, hints: set[str], name: str, notes: list[str]) -> tuple[list[str], Grid]:
    """Each column's name, or "", and the rows of data, which all have a cell for each name.

    Args:
        hints: The names that a header is likely to have.
        name: What messages call the sheet.
        notes: The list to which it adds what was skipped.
    """
    width = max(map(len, grid.values()), default=0)
    stripped = ((number, list(map(str.strip, row))) for number, row in grid.items())
    if not (grid := {number: row + [""] * (width - len(row)) for number, row in stripped if any(row)}):
        raise InputError(f"{name} is empty. Export it again.")
    numbers = list(grid)[:HEADER_ROWS]
    top, bottom = _header_rows(np.array([grid[number] for number in numbers], object), numbers, hints)
    if bottom != numbers[0]:
        rows = f"Row {top} was" if top == bottom else f"Rows {top} and {bottom} were"
        skipped = "" if top == numbers[0] else ", and the rows above it were skipped"
        notes.append(f"{rows} taken for the header{skipped}.")
    header = grid[top], grid[bottom]
    names = grid[top] if top == bottom else _joined(*header)
    last, body = np.flatnonzero(names)[-1], {number: row for number, row in grid.items() if number > bottom}
    if beyond := [number for number, row in body.items() if any(row[last + 1 :])]:
        raise InputError(
            f'Row {beyond[0]} of {name} has a cell beyond the last column, "{names[last]}". '
            "Name every column, and quote each cell that holds the separator."
        )
    # A second export that was appended has left its header.
    if np.count_nonzero(names) > 1 and (repeats := [number for number, row in body.items() if row in header]):
        notes.append(f"{counted(len(repeats), 'repeat')} of the header skipped.")
        for number in repeats:
            del body[number]
    if body and "".join(body[max(body)]) == "```":
        body.popitem()
    if len(body) > 1 and _ends_with_total(list(body.values())):
        notes.append(f"Row {body.popitem()[0]} holds totals, and was skipped.")
    if not body:
        raise InputError(f"{name} has a header and no rows. Export it again.")
    return names, body


def _header_rows(head: np.ndarray, numbers: list[int], hints: set[str]) -> tuple[int, int]:
    """The numbers of the header's first and last row, given a grid's first few rows and their `numbers`."""
    index = _likeliest(head, hints)
    for top in range(max(index - 1, 0), min(index + 1, len(head) - 2)):
        if numbers[top] + 1 == numbers[top + 1] and _is_pair(head[top:], lower_is_header=top < index):
            return numbers[top], numbers[top + 1]
    return numbers[index], numbers[index]


def _likeliest(rows: np.ndarray, hints: set[str]) -> int:
    """The row with the most known names, or else the first that is about as full as the rest."""
    filled, known = np.count_nonzero(rows, axis=1), [count_known(row, hints) for row in rows]
    usual = np.median(filled[len(filled) // 2 :])
    first = int(np.argmax(filled >= max(usual - 1, min(usual, 2))))
    return known.index(max(known)) if max(known) > max(known[first], 1) else first


def _is_pair(rows: np.ndarray, lower_is_header: bool) -> bool:
    """Whether the first two rows are both the header, given that one of them is."""
    upper, lower, body = rows[0], rows[1], rows[2:]
    above, below = upper != "", lower != ""
    own = below & (lower != upper)
    # Cells that are merged down repeat their name, and in a CSV file they leave a gap.
    merged, gap = any(below & ~own), any(above & ~below & (body != "").all(axis=0))
    if lower_is_header:
        return any(own) and (merged or (len(set(lower[own])) < sum(own) and len(set(upper)) > 2))
    if any(units := own & (lower != "-")):  # A dash stands for no unit.
        own = units
    if count_known(upper[own], KNOWN_NAMES) or any(map(_VALUE.fullmatch, lower[own])) or (body == lower)[:, own].any():
        return False
    over_amounts = any(map(_holds_amounts, body.T[own]))
    spans = any(own[:-1] & (own & ~above)[1:])
    return (merged and (spans or over_amounts)) or (gap and over_amounts)


def _holds_amounts(cells: np.ndarray) -> bool:
    filled = [cell for cell in cells if cell and not _MISSING.fullmatch(cell)]
    return bool(filled) and all(map(_AMOUNT.fullmatch, filled))


def _ends_with_total(rows: list[list[str]]) -> bool:
    word, *others = filter(None, rows[-1])
    if not re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", word):
        return False
    # "total" is also a kind of resection, but then it recurs, or the row is as full as any other.
    column = rows[-1].index(word)
    recurs = any(row[column] == word for row in rows[:-1])
    sparse = 1 + len(others) < sum(map(any, zip(*rows[:100], strict=True)))
    return sparse and not recurs and not re.search("[A-Za-z]{2}", " ".join(others))


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """The names in a header of two rows. A heading that spans columns joins each one's name, and a unit is dropped."""
    names, heading, counts = [], "", Counter(lower)
    for above, cell, right, below_right in zip(upper, lower, [*upper[1:], "|"], [*lower[1:], ""], strict=True):
        if above:
            heading = above if cell not in ("", above) and below_right and not right else ""
        # Where the upper row has headings alone, nothing shows where one ends, so it only tells twins apart.
        if lower[0] and not upper[0] and counts[cell] == 1:
            names.append(cell or above)
        else:
            names.append(f"{heading} {cell}" if heading and cell else above or cell)
    return names
