"""Putting the tables that a benchmark prints into the manual. A table is found by its header row."""

from itertools import takewhile
from typing import NamedTuple


class Table(NamedTuple):
    """A Markdown table. `start` is the number of its first row's line, from 0."""

    header: str
    rows: list[str]
    start: int


def tables_in(lines):
    rules = [number for number, line in enumerate(lines) if line.startswith("|---")]
    for rule in rules:
        # Scripts may print one table straight after another.
        end = min((other - 1 for other in rules if other > rule), default=len(lines))
        rows = takewhile(lambda line: line.startswith("|"), lines[rule + 1 : end])
        yield Table(lines[rule - 1], list(rows), rule + 1)


def renew(pages, printed):
    """Renew the one table with this header, and return its page. Returns None if there is none, or several.

    Rows are grouped by their first cell, so those of a data set that was not run stay as they are.
    """
    texts = {page: page.read_text("utf-8").splitlines() for page in pages}
    found = [
        (page, table) for page, lines in texts.items() for table in tables_in(lines) if table.header == printed.header
    ]
    if len(found) != 1:
        return None
    ((page, table),) = found
    groups, lines = _by_first_cell(table.rows) | _by_first_cell(printed.rows), texts[page]
    lines[table.start : table.start + len(table.rows)] = [row for rows in groups.values() for row in rows]
    page.write_text("\n".join(lines) + "\n", "utf-8")
    return page


def _by_first_cell(rows):
    """Case, spaces and punctuation do not count, since the manual may have tidied them."""
    groups = {}
    for row in rows:
        groups.setdefault("".join(filter(str.isalnum, row.split("|")[1].lower())), []).append(row)
    return groups
