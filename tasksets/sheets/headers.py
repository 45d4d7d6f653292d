"""Finding the table in a grid of text: its header, of one row or two, and the rows that hold data.

A grid is a DataFrame of strings, with "" for a blank cell and no blank row. Its index holds the row numbers that the
user sees.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError, counted
from tasksets.sheets.columns import KNOWN_NAMES, count_known
from tasksets.sheets.values import DATE, NO_NUMBER

HEADER_ROWS = 50  # A header is among so many first rows.
_AMOUNT = re.compile(r"[<>]?[+-]?[\d.,]*\d(e[+-]?\d+)? ?%?", re.IGNORECASE)
_MISSING = re.compile(NO_NUMBER, re.IGNORECASE)
_VALUE = re.compile(f"(?!-$)({_AMOUNT.pattern}|{NO_NUMBER}|{DATE})", re.IGNORECASE)


def below_header(grid: pd.DataFrame, hints: set[str], name: str, notes: list[str]) -> pd.DataFrame:
    """The grid's rows of data, under their columns' names. What was skipped is added to `notes`.

    Args:
        hints: The names that a header is likely to have.
        name: What messages call the sheet.
    """
    if grid.empty:
        raise InputError(f"{name} is empty. Export it again.")
    header = _header(grid.head(HEADER_ROWS), hints)
    top, bottom = header.index[[0, -1]]
    if bottom != grid.index[0]:
        rows = f"Row {top} was" if top == bottom else f"Rows {top} and {bottom} were"
        skipped = "" if top == grid.index[0] else ", and the rows above it were skipped"
        notes.append(f"{rows} taken for the header{skipped}.")
    names = header.to_numpy()[0] if top == bottom else _joined(*header.to_numpy())
    body, last = grid.loc[bottom + 1 :], np.flatnonzero(names)[-1]
    if (beyond := body.iloc[:, last + 1 :].any(axis="columns")).any():
        raise InputError(
            f'Row {beyond.idxmax()} of {name} has a cell beyond the last column, "{names[last]}". '
            "Name every column, and quote each cell that holds the separator."
        )
    # A second export that was appended has left its header.
    repeats = (body.to_numpy()[:, None] == header.to_numpy()).all(axis=2).any(axis=1)
    if np.count_nonzero(names) > 1 and repeats.any():
        notes.append(f"{counted(repeats.sum(), 'repeat')} of the header skipped.")
        body = body[~repeats]
    if "".join(body.tail(1).to_numpy().flat) == "```":
        body = body.head(-1)
    if len(body) > 1 and _ends_with_total(body.to_numpy()):
        notes.append(f"Row {body.index[-1]} holds totals, and was skipped.")
        body = body.head(-1)
    if body.empty:
        raise InputError(f"{name} has a header and no rows. Export it again.")
    body = body.set_axis(names, axis="columns")
    return body.loc[:, (body.columns != "") | body.to_numpy(bool).any(axis=0)]


def _header(head: pd.DataFrame, hints: set[str]) -> pd.DataFrame:
    """The one or two rows, of a grid's first few, that are its header."""
    rows = head.to_numpy()
    index = _likeliest(rows, hints)
    for top in range(max(index - 1, 0), min(index + 1, len(rows) - 2)):
        adjacent = head.index[top] + 1 == head.index[top + 1]
        if adjacent and _is_pair(rows[top:], lower_is_header=top < index):
            return head.iloc[top : top + 2]
    return head.iloc[[index]]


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


def _ends_with_total(rows: np.ndarray) -> bool:
    columns = np.flatnonzero(rows[-1])
    word, *others = rows[-1, columns]
    if not re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", word):
        return False
    # "total" is also a kind of resection, but then it recurs, or the row is as full as any other.
    sparse = len(columns) < (rows[:100] != "").any(axis=0).sum()
    return sparse and word not in rows[:-1, columns[0]] and not re.search("[A-Za-z]{2}", " ".join(others))


def _joined(upper: np.ndarray, lower: np.ndarray) -> list[str]:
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
