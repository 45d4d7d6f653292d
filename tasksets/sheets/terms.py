"""Lists of ontology terms, as people write them in a cell."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.sheets.columns import Roles, loose
from tasksets.sheets.ontology import Ontology
from tasksets.sheets.sheet import Sheet

_ID = re.compile(r"\b([A-Za-z]{2,})[:_] ?([A-Z]?\d+)\b")
_PLAIN = re.compile(r"[A-Z]+:\d+(\|[A-Z]+:\d+)*")
_EXCLUDED = re.compile(r"[!-]|no|not|excluded|absent|negative")
_DOUBT = re.compile(r"\b(no|not|non|excluded|absent|negative|without|denies|denied|ruled out)\b|^[!-]|\?")
# In "excluded: A, B" and "NOT A, B", B may be either.
_OPEN_ENDED = re.compile(
    r"\b(?:excluded|absent|negative|not?)(?: *: *\w+[:_]\d+[^|;,\n]*[|;,\n]| +\w+[:_]\d+ *,) *\w+[:_]\d+", re.IGNORECASE
)
_NOTHING = {"na", "n/a", "nan", "none", "null", "-", "[]"}
_EXCLUDED_COLUMN = re.compile(
    r"(excluded|negated|absent|not)(hpo)?(terms?|ids?|phenotypes?|phenotypicfeatures?)?|(hpo|terms?)(excluded|negated)"
)


class Signs(NamedTuple):
    """What is known of one patient or disease, as ids.

    Attributes:
        excluded: Terms that were looked for and are absent.
        frequencies: For a disease's profile, the share of its patients who have each observed term.
    """

    observed: tuple[str, ...]
    excluded: tuple[str, ...] = ()
    frequencies: tuple[float, ...] | None = None

    @classmethod
    def of(cls, present: Iterable[str], excluded: Iterable[str] = ()) -> "Signs":
        """Without repeats. A term that is given as both is excluded."""
        absent = dict.fromkeys(excluded)
        return cls(tuple(term for term in dict.fromkeys(present) if term not in absent), tuple(absent))


def terms_column(sheet: Sheet, roles: Roles, options: Options) -> str | None:
    """The column that the user named, or one that is called like a column of terms and holds some."""
    if roles.features and "terms" not in roles.taken:
        return None
    pattern = _ID.pattern if options.ontology else r"(?i)\bHP[:_] ?\d{7}"
    found = [column for column in roles.spelled("terms") if sheet.text(column).str.count(pattern).any()]
    # With an ontology, a column may hold names alone.
    found = found or (roles.spelled("terms") if options.ontology else [])
    if (column := roles.settle("terms", found)) is None and options.ontology:
        raise InputError(f"Name the column of terms in {sheet.name} with terms=. It has {listed(sheet.cells)}.")
    return column


def sheet_signs(sheet: Sheet, cells: pd.Series, options: Options, ontology: Ontology | None) -> list[Signs]:
    """The terms in `cells`, which are a column of the sheet, and those in its columns such as "excluded_terms"."""
    signs, ignored = parse_terms(cells, sheet.name, ontology), {loose(name) for name in options.ignore}
    for column in sheet.cells.columns.drop(cells.name):
        if _EXCLUDED_COLUMN.fullmatch(loose(column)) and loose(column) not in ignored:
            absent = sheet.text(column)
            # A column called "excluded" may just as well say who left the study.
            if loose(column).endswith(("ed", "absent", "not")) and not absent.str.count(_ID.pattern).any():
                continue
            pairs = zip(signs, parse_terms(absent, sheet.name, ontology), strict=True)
            signs = [Signs.of(own.observed, own.excluded + more.observed + more.excluded) for own, more in pairs]
    return signs


def parse_terms(cells: pd.Series, name: str, ontology: Ontology | None = None) -> list[Signs]:
    """The ids in each cell. With an ontology, a term's name or synonym may stand for its id."""
    found = []
    for row, cell in cells.fillna("").items():
        try:
            found.append(Signs.of(cell.split("|")) if _PLAIN.fullmatch(cell) else _parse(cell, ontology))
        except InputError as error:
            raise InputError(f"Row {row} of {name} has {error}") from None
    return found


def _parse(cell: str, ontology: Ontology | None) -> Signs:
    if doubtful := _OPEN_ENDED.search(cell):
        raise InputError(
            f'"{doubtful[0]}", whose last term may be observed or excluded. Write "NOT A|NOT B" or "NOT A|B".'
        )
    present: list[str] = []
    excluded: list[str] = []
    by_name = ontology.id_by_name if ontology else {}
    for part in _parts(cell):
        ids = [f"{prefix.upper()}:{number}" for prefix, number in _ID.findall(part)]
        words = " ".join(re.sub(r"[\[\](){}'\":]", " ", _ID.sub(" ", part)).split()).casefold()
        name = " ".join(part.split()).casefold()
        if not ids and name in by_name:
            present.append(by_name[name])
        elif not ids and (negated := re.sub("^(not |! ?)", "", name)) in by_name:
            excluded.append(by_name[negated])
        elif not ids and words and name not in _NOTHING:
            near = ontology.nearest(negated) if ontology else []
            hint = f"The nearest in the ontology: {'; '.join(near)}. " if near else ""
            raise InputError(
                f'"{part}" among its terms. {hint}Write each as an id, such as HP:0001250, with | between.'
            )
        elif _EXCLUDED.fullmatch(words):
            excluded += ids
        elif ids and _DOUBT.search(words.removeprefix("- ")) and by_name.get(words.strip("- ")) != ids[0]:
            # "Absent speech" is a finding, and "absent seizures" is not.
            raise InputError(
                f'"{part}" among its terms, which may be observed or excluded. '
                f'Write "{ids[0]}" if it was observed, and "NOT {ids[0]}" if it was not.'
            )
        else:
            present += ids
    return Signs.of(present, excluded)


def _parts(cell: str) -> list[str]:
    """A name may hold a comma, so commas divide only where there are several ids."""
    parts = []
    for part in re.split(r"[|;\n]", cell):
        if len(_ID.findall(part)) < 2:
            parts.append(part)
            continue
        pieces = [""]
        for piece in part.split(","):
            if _ID.search(pieces[-1]) and _ID.search(piece):
                pieces.append("")
            pieces[-1] += " " + piece
        parts += pieces
    return [part.strip() for part in parts]
