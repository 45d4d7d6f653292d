"""Cells as numbers, yes and no, dates or categories."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute

from tasksets.common.errors import InputError
from tasksets.common.options import Dates, Decimal
from tasksets.common.text import SPREADSHEET_ERROR, as_strings, folded, spread

ColumnType = Literal["number", "category"]

_NO_CATEGORY = rf"n/?a|nan|null|<na>|\?|{SPREADSHEET_ERROR}"
_NO_NUMBER = rf"{_NO_CATEGORY}|n\.a|nat|[-.\x{{2013}}\x{{2014}}]+|unknown|missing|not done|not available"
_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}

_DOUBTFUL_POINT = r"-?[1-9]\d?\d?\.\d{3}"
_PLAIN = r"-?(?:0|[1-9]\d{0,99})(?:\.\d+)?(?:[eE][+-]?\d\d?)?"
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
_WITH_POINT, _WITH_COMMA = _NUMBER.format(thousands=",", mark="."), _NUMBER.format(thousands=".", mark=",")
_NUMBER_AND_MORE = r"(?:[<>≤≥~]=?|ca\.?|about|approx\.?)? ?[+-]?\d[\d.,]*(?:%| [^\d\s]\S*|[a-zµμ/]{2,})?"

_TIME = r"(?:[t ]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)? ?(?:z|utc|[+-]\d\d:?\d\d)?)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLEAR_DATE = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})"
_SHORT_YEAR = rf"\d\d?(?:/\d\d?/|\.\d\d\.|-\d\d-|-{_MONTH}-)\d\d{_TIME}"
DATE = f"{_CLEAR_DATE}|{_YEAR_LAST}|{_SHORT_YEAR}"
DATE_COLUMN = re.compile(r"(?i:(?<![a-z])(date|dob)(?![a-z]))|Date")
_EXCEL_DAYS_TO_1970 = 25569


@dataclass
class Cells:
    """A sheet's columns as they were written, and all that is known of how to read them.

    The index of `frame` holds the row numbers that messages give.
    """

    frame: pd.DataFrame
    name: str = "the table"
    separator: str = ","
    decimal: Decimal | None = None
    dates: Dates | None = None

    def parse(self, column: str, wanted: ColumnType | None = None) -> pd.Series:
        """The column as float64 or as text; by default, as whichever it holds."""
        cells = self.frame[column]
        if wanted != "category" and cells.dtype.kind == "M":
            return _days(pd.to_datetime(cells, utc=True))
        if wanted != "category" and cells.dtype.kind == "m":
            return cells / pd.Timedelta(days=1)
        if wanted != "category" and cells.dtype.kind in "biuf" and not DATE_COLUMN.search(column):
            numbers = cells.astype("float64")
            if np.isinf(numbers).any():
                raise self._fault(column, np.isinf(numbers).idxmax(), "which is not finite. Mend or empty the cell.")
            return numbers
        if wanted != "category" and (numbers := self._plain(column)) is not None:
            return numbers
        codes, values = self._distinct(column)
        if wanted == "category" or (wanted is None and self._holds_categories(values, codes)):
            return spread(values.mask(values.str.fullmatch(_NO_CATEGORY)), codes, cells)
        filled = values[~values.str.fullmatch(_NO_NUMBER)]
        return spread(self._numbers(column, filled).reindex(values.index), codes, cells).astype("float64")

    def _plain(self, column: str) -> pd.Series | None:
        """The common case, quickly: numbers that can be read in one way only."""
        cells = self.frame[column]
        if cells.dtype != "str" or self.decimal == "comma" or DATE_COLUMN.search(column):
            return None
        text = pyarrow.array(cells)

        def fit(pattern: str) -> int:
            return pyarrow.compute.sum(pyarrow.compute.match_substring_regex(text, f"^{pattern}$")).as_py() or 0

        if fit(_PLAIN) + text.null_count < len(text) or 0 < fit(_DOUBTFUL_POINT) == fit(r".*\..*"):
            return None
        return pd.Series(text.cast("float64").to_numpy(zero_copy_only=False), index=cells.index, name=column)

    def _distinct(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Each cell's place among the distinct values, and those values, indexed by the row where each first occurs."""
        codes, found = pd.factorize(as_strings(self.frame[column]))
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        values = pd.Series(found, index=self.frame.index[first], dtype="str")
        if not values.str.fullmatch(r"-?\d+(\.\d*[1-9])?").all():
            values = folded(values).str.replace("\u2212", "-")
        return codes, values

    @staticmethod
    def _holds_categories(values: pd.Series, codes: np.ndarray) -> bool:
        filled = ~values.str.fullmatch(_NO_NUMBER)
        counts = np.bincount(codes[codes >= 0], minlength=len(values))[filled]
        values = values[filled]
        if values.isin(_YES_NO).all():
            return False
        is_number = values.str.fullmatch(f"{_WITH_POINT}|{_WITH_COMMA}")
        if is_number.all():
            return bool(values.str.fullmatch(r"0\d+").any() and values.str.fullmatch(r"\d+").all())
        numbers, words = values[is_number], values[~is_number]
        if counts[values.str.fullmatch(DATE)].sum() * 2 > counts.sum():
            return False
        # Grades such as 1, 2, "3a" or "none", and codes such as 250.1 and "v45.1". A rare one may be a slip.
        small = len(numbers) and numbers.str.fullmatch(r"0\d+|1?\d").all()
        grades = small and not words.str.fullmatch(_NUMBER_AND_MORE).any()
        coded = grades or words.str.fullmatch(r"[a-z]{1,2}\d[\d.]*|\d+[a-d]").all()
        if coded and counts[~is_number].sum() >= 0.05 * counts.sum():
            return True
        measured = counts[is_number | values.str.fullmatch(_NUMBER_AND_MORE)].sum() * 2 >= counts.sum()
        return not (measured and (len(numbers) or len(values) > 10))

    def _numbers(self, column: str, values: pd.Series) -> pd.Series:
        if values.isin(_YES_NO).all():
            return values.map(_YES_NO).astype("float64")
        if values.str.fullmatch(DATE).sum() * 2 > len(values):
            return self._dates(column, values)
        point, comma = _read(values, "point"), _read(values, "comma")
        written = pd.Series(True, values.index) if self.separator else self._typed_as_text(column, values)
        if self.decimal:
            point = comma = (point if self.decimal == "point" else comma).where(written, point)
        numbers = point.fillna(comma)
        if not (finite := np.isfinite(numbers)).all():
            raise self._fault(
                column,
                (~finite).idxmax(),
                f"where a number{f' with a decimal {self.decimal}' if self.decimal else ''} should be. Mend or empty "
                "the cell. If the column holds no amounts, train with it in categories= or ignore=.",
            )
        ambiguous = written & (point != comma) & point.notna() & comma.notna()
        if ambiguous.any() and self._mark(column, values[written], ambiguous.idxmax()) == "comma":
            numbers = numbers.mask(ambiguous, comma)
        return _coded_dates(numbers) if DATE_COLUMN.search(column) else numbers

    def _typed_as_text(self, column: str, values: pd.Series) -> pd.Series:
        """A workbook's true numbers come with a point whatever its author saw, and never end in a needless zero."""
        text = values.str.contains(r",|\.\d*0$|\..*\.")
        doubtful = ~text & values.str.fullmatch(_DOUBTFUL_POINT)
        if doubtful.any() and (self.decimal == "comma" or "comma" in self._marks_elsewhere):
            remedy = "beside text with decimal commas. Have Excel convert the text to numbers, or save it as CSV."
            raise self._fault(column, doubtful.idxmax(), remedy)
        return text

    def _mark(self, column: str, values: pd.Series, row: object) -> str:
        """The decimal mark that the column shows, or else the sheet."""
        marks = _marks(values) or (self._marks_elsewhere if self.separator else set())
        if not marks and self.separator == "," and not values.str.contains(",").any():
            return "point"
        if len(marks) != 1:
            remedy = 'where the mark could be for decimals or for thousands. Give decimal="point" or decimal="comma".'
            raise self._fault(column, row, remedy)
        return next(iter(marks))

    @cached_property
    def _marks_elsewhere(self) -> set[str]:
        columns = (cells.dropna() for _, cells in self.frame.items() if cells.dtype == "str")
        return set().union(*map(_marks, columns))

    def _dates(self, column: str, values: pd.Series) -> pd.Series:
        if (short := values.str.fullmatch(_SHORT_YEAR)).any():
            raise self._fault(column, short.idxmax(), "a date with no century. Write dates as 2024-01-31.")
        if (year_last := values.str.fullmatch(_YEAR_LAST)).any():
            order = self.dates or _order(values[year_last]) or self._order_elsewhere
            day_first, month_first = (
                values.str.replace(f"^{_YEAR_LAST}$", form, regex=True) for form in (r"\3-\2-\1\4", r"\3-\1-\2\4")
            )
            if order is None and (differ := day_first != month_first).any():
                raise self._fault(
                    column,
                    differ.idxmax(),
                    'where the day or the month could come first. Give dates="day-first" or dates="month-first".',
                )
            values = day_first if order == "day-first" else month_first
        values = values.where(values.str.fullmatch(_CLEAR_DATE)).str.upper()
        moments = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
        # The general parser is slow, and would swap a day and a month that do not fit.
        worded = moments.isna() & values.str.contains("[A-Z]{2}") & ~values.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)")
        days = _days(moments).fillna(_days(pd.to_datetime(values[worded], format="mixed", errors="coerce", utc=True)))
        if days.isna().any():
            raise self._fault(column, days.isna().idxmax(), "where a date should be. Write it as 2024-01-31.")
        return days

    @cached_property
    def _order_elsewhere(self) -> Dates | None:
        columns = [cells[cells.str.fullmatch(_YEAR_LAST)] for _, cells in self.frame.items() if cells.dtype == "str"]
        return _order(pd.concat(columns)) if columns else None

    def _fault(self, column: str, row: object, remedy: str) -> InputError:
        return InputError(f'Row {row} of {self.name} has "{self.frame.at[row, column]}" in "{column}", {remedy}')


def _read(values: pd.Series, mark: Decimal) -> pd.Series:
    """The numbers, or NaN where a value cannot be one with this decimal mark."""
    pattern, thousands = (_WITH_POINT, "[, ']") if mark == "point" else (_WITH_COMMA, "[. ']")
    plain = values.where(values.str.fullmatch(pattern)).str.replace(thousands, "", regex=True).str.replace(",", ".")
    return plain.astype("float64[pyarrow]").astype("float64")


def _marks(values: pd.Series) -> set[str]:
    """The decimal marks that some value leaves no doubt about."""
    point, comma = values.str.fullmatch(_WITH_POINT), values.str.fullmatch(_WITH_COMMA)
    return {mark for mark, only in [("point", point & ~comma), ("comma", comma & ~point)] if only.any()}


def _order(dates: pd.Series) -> Dates | None:
    # Nobody who writes dots puts the month first.
    day_first = dates.str.match(r"(1[3-9]|[23]\d)\D|\d+\.").any()
    month_first = dates.str.match(r"\d+\D(1[3-9]|[23]\d)\D").any()
    return None if day_first == month_first else "day-first" if day_first else "month-first"


def _days(moments: pd.Series) -> pd.Series:
    return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)


def _coded_dates(numbers: pd.Series) -> pd.Series:
    """In a column named as a date, 20240131 is DICOM's way to write one and 45322 is Excel's."""
    if numbers.between(18_000_101, 22_001_231).all():
        days = _days(pd.to_datetime(as_strings(numbers), format="%Y%m%d", errors="coerce", utc=True))
        return days if days.notna().all() else numbers
    return numbers - _EXCEL_DAYS_TO_1970 if numbers.between(3_000, 80_000).all() else numbers
