"""Finding a sheet's header, of one row or two, among its first rows."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from tasksets.sheets.columns import count_known, is_role
from tasksets.sheets.values import DATE, NO_NUMBER

HEADER_ROWS = 50  # A header is among so many first rows.
_AMOUNT = re.compile(r"[<>]?[+-]?[\d.,]*\d(e[+-]?\d+)? ?%?", re.IGNORECASE)
_MISSING = re.compile(NO_NUMBER, re.IGNORECASE)


def find_header(rows: list[list[str]], numbers: pd.Index, hints: set[str]) -> tuple[list[str], int, int]:
    """Each column's name, or "", and the indices of the header's first row and of the first row below it.

    Args:
        rows, numbers: A sheet's first rows, with "" for a blank cell, and their row numbers.
        hints: The names that a header is likely to have.
    """
    index = _likeliest(rows, hints)
    for top in range(max(index - 1, 0), min(index + 1, len(rows) - 2)):
        adjacent = numbers[top] + 1 == numbers[top + 1]
        if adjacent and _is_pair(rows[top], rows[top + 1], rows[top + 2 :], top < index):
            return _joined(rows[top], rows[top + 1]), top, top + 2
    return rows[index], index, index + 1


def _likeliest(rows: list[list[str]], hints: set[str]) -> int:
    """The row with the most known names, or else the first that is about as full as the rest."""
    filled = np.array([len(row) - row.count("") for row in rows])
    known = np.array([count_known(row, hints) for row in rows])
    usual = np.median(filled[len(filled) // 2 :])
    first = int(np.argmax(filled >= max(usual - 1, min(usual, 2))))
    best = int(known.argmax())
    return best if known[best] >= 2 and known[best] > known[first] else first


def _is_pair(upper: list[str], lower: list[str], body: list[list[str]], lower_is_header: bool) -> bool:
    """Whether both rows are the header, given that one of them is."""
    own = [index for index, cell in enumerate(lower) if cell not in ("", upper[index])]
    # Cells that are merged down repeat their name, and in a CSV file they leave a gap.
    merged = any(above and above == cell for above, cell in zip(upper, lower, strict=True))
    if lower_is_header:
        names = [lower[index] for index in own]
        return bool(own) and (merged or (len(set(names)) < len(names) and len(set(upper)) > 2))
    columns = list(zip(*body, strict=True))
    own = [index for index in own if lower[index] != "-"] or own  # A dash stands for no unit.
    if any(is_role(upper[index]) or _is_value(lower[index]) or lower[index] in columns[index] for index in own):
        return False
    gap = any(above and not cell and all(below) for above, cell, below in zip(upper, lower, columns, strict=True))
    over_amounts = any(_holds_amounts(columns[index]) for index in own)
    spans = any(index - 1 in own for index in own if not upper[index])
    return (merged and (spans or over_amounts)) or (gap and over_amounts)


def _is_value(cell: str) -> bool:
    return cell != "-" and bool(_AMOUNT.fullmatch(cell) or _MISSING.fullmatch(cell) or re.fullmatch(DATE, cell.lower()))


def _holds_amounts(cells: tuple[str, ...]) -> bool:
    filled = [cell for cell in cells if cell and not _MISSING.fullmatch(cell)]
    return bool(filled) and all(map(_AMOUNT.fullmatch, filled))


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
