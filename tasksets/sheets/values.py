"""Cells as numbers, yes and no, dates or categories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import Dates, Decimal
from tasksets.common.text import (
    MISSING_CODE,
    SPREADSHEET_ERROR,
    as_strings,
    expanded,
    folded,
    lowered,
    stacked,
    unstacked,
)

ColumnType = Literal["number", "category"]

_DASHES = "\u2013\u2014"
_NO_CATEGORY = rf"n/?a|nan|null|<na>|\?|{MISSING_CODE}|{SPREADSHEET_ERROR}"
NO_NUMBER = rf"{_NO_CATEGORY}|n\.a|nat|[-.{_DASHES}]+|unknown|missing|not done|not available"
_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}

_DOUBTFUL_POINT = r"-?[1-9]\d?\d?\.\d{3}"
_PLAIN = r"-?(?:0|[1-9]\d{0,19})(?:\.\d+)?(?:[eE][+-]?\d\d?)?"
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
_WITH_POINT, _WITH_COMMA = _NUMBER.format(thousands=",", mark="."), _NUMBER.format(thousands=".", mark=",")
_NUMBER_AND_MORE = r"(?:~|ca\.?|about|approx\.?)? ?[+-]?\d[\d.,]*(?:%| [^\d\s]\S*|[a-zµμ/]{2,})?"
_BEYOND_LIMIT = r"^[<>≤≥]=? ?([+-]?[.,]?\d[\d.,' ]*(?:e[+-]?\d+)?)$"
_UNDETECTED = r"< ?(?:l?lo[dq]|ldl|dl|mdl)|b[dq]l|blq|tnd|(?:target )?not detected|undetect(?:ed|able)"
_MOST_GRADES = 8
_WHICH_MARK = 'where the mark could be for decimals or for thousands. Give decimal="point" or decimal="comma".'

_TIME = r"(?:[t :]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)? ?(?:z|utc|[+-]\d\d:?\d\d)?)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLEAR_DATE = rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]?{_MONTH}[- ]?\d{{4}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})"
_SHORT_YEAR = rf"\d\d?(?:/\d\d?/|\.\d\d\.|-\d\d-|-?{_MONTH}-?)\d\d{_TIME}"
DATE = f"{_CLEAR_DATE}|{_YEAR_LAST}|{_SHORT_YEAR}"
DATE_COLUMN = re.compile(r"(?i:(?<![a-z])(date|dob)(?![a-z]))|Date")
_EXCEL_DAYS_TO_1970 = 25569


@dataclass
class Cells:
    """A sheet's columns as they were written, and all that is known of how to read them.

    Attributes:
        frame: Its index holds the row numbers that messages give.
        notes: The list to which it adds how it read cells such as "<5".
        independent: True for inputs to predict, none of which may be read differently because of another.
    """

    frame: pd.DataFrame
    name: str = "the table"
    separator: str = ","
    decimal: Decimal | None = None
    dates: Dates | None = None
    notes: list[str] = field(default_factory=list)
    independent: bool = False

    def parse(self, column: str, wanted: ColumnType | None = None) -> pd.Series:
        """The column as float64 or as text; by default, as whichever it holds."""
        return self.typed({column: wanted})[column]

    def typed(self, wanted: Mapping[str, ColumnType | None]) -> pd.DataFrame:
        """Many columns, each as `parse` gives it. The common forms are read all at once, the rest one by one."""
        types = dict(zip(self.frame.columns.tolist(), self.frame.dtypes.tolist(), strict=True))
        amounts = [name for name, kind in wanted.items() if kind != "category" and not DATE_COLUMN.search(name)]
        parts = [self._stored([name for name in amounts if types[name].kind in "biuf"])]
        text = [name for name in amounts if isinstance(types[name], pd.StringDtype)]
        for mark in ("point", "comma"):
            if text and self.decimal in (None, mark):
                parts.append(self._plain(text, mark))
                text = [name for name in text if name not in parts[-1]]
        text += [
            name for name, kind in wanted.items() if kind == "category" and isinstance(types[name], pd.StringDtype)
        ]
        parts += self._words({name: wanted[name] for name in text}) if text else []
        done = {name for part in parts for name in part.columns.tolist()}
        rest = {name: self._one(name, kind) for name, kind in wanted.items() if name not in done}
        return pd.concat([*parts, pd.DataFrame(rest, self.frame.index)], axis="columns")[list(wanted)]

    def _stored(self, columns: list[str]) -> pd.DataFrame:
        """The columns that a DataFrame holds as numbers already."""
        numbers = self.frame[columns].to_numpy("float64", na_value=np.nan)
        if len(infinite := np.argwhere(np.isinf(numbers))):
            row, index = infinite[0]
            raise self._fault(columns[index], self.frame.index[row], "which is not finite. Mend or empty the cell.")
        return pd.DataFrame(numbers, self.frame.index, columns)

    def _plain(self, columns: list[str], mark: Decimal) -> pd.DataFrame:
        """The columns whose numbers can be read in one way only, with this decimal mark and no other."""
        text, sign = stacked(self.frame[columns]), "." if mark == "point" else ","
        text = text.mask(text.isin(["NA", "NaN", "nan"]))

        def count(cells: pd.Series) -> np.ndarray:
            return cells.to_numpy().reshape(len(columns), -1).sum(axis=1)

        plain = text.str.fullmatch(_PLAIN.replace(r"\.", f"[{sign}]"))
        fits = count(plain | text.isna()) == len(self.frame)
        doubtful = count(text.str.fullmatch(_DOUBTFUL_POINT.replace(r"\.", f"[{sign}]")))
        doubtful = fits & (doubtful > 0) & (doubtful == count(text.str.contains(sign, regex=False)))
        if doubtful.any() and not (self.separator and (self.decimal or self._sheet_mark) == mark):
            fits &= ~doubtful
        text = text[fits.repeat(len(self.frame))]
        numbers = _floats(text.str.replace(",", ".") if sign == "," else text).to_numpy()
        return pd.DataFrame(numbers.reshape(fits.sum(), len(self.frame)).T, self.frame.index, pd.Index(columns)[fits])

    def _words(self, wanted: Mapping[str, ColumnType | None]) -> list[pd.DataFrame]:
        """The columns of yes and no, and those that are surely categories."""
        frame, kinds = self.frame[list(wanted)], np.array(list(wanted.values()))
        codes, found = pd.factorize(stacked(frame))
        codes, values = codes.reshape(len(wanted), -1), folded(pd.Series(found)).str.replace("\u2212", "-")

        def every(cells: pd.Series) -> np.ndarray:
            return np.append(cells.to_numpy(), True)[codes].all(axis=1)

        answers = (kinds != "category") & every(values.isin(_YES_NO) | values.str.fullmatch(NO_NUMBER))
        words = (kinds == "category") | ((kinds != "number") & ~answers & every(~values.str.contains(r"\d")))
        numbers = np.append(values.map(_YES_NO).to_numpy(float), np.nan)[codes[answers]]
        text = values.mask(values.str.fullmatch(_NO_CATEGORY)).array.take(codes[words].ravel(), allow_fill=True)
        return [
            pd.DataFrame(numbers.T, frame.index, frame.columns[answers]),
            unstacked(pd.Series(text), frame.index, frame.columns[words]),
        ]

    def _one(self, column: str, wanted: ColumnType | None) -> pd.Series:
        cells = self.frame[column]
        if wanted != "category" and cells.dtype.kind == "M":
            return _days(pd.to_datetime(cells, utc=True))
        if wanted != "category" and cells.dtype.kind == "m":
            return cells / pd.Timedelta(days=1)
        codes, values = self._distinct(column)
        if wanted == "category" or (wanted is None and _holds_categories(folded(_bare(values)), codes)):
            return expanded(folded(values).mask(values.str.fullmatch(_NO_CATEGORY)), codes, cells)
        filled = values[~values.str.fullmatch(NO_NUMBER)]
        return expanded(self._numbers(column, filled).reindex(values.index), codes, cells).astype("float64")

    def _distinct(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Each cell's index among the distinct values, and those values, indexed by the row where each first occurs."""
        codes, found = pd.factorize(as_strings(self.frame[column]))
        first = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        values = pd.Series(found, index=self.frame.index[first], dtype="str")
        return codes, lowered(values).str.replace("\u2212", "-")

    def _numbers(self, column: str, values: pd.Series) -> pd.Series:
        if values.isin(_YES_NO).all():
            return values.map(_YES_NO).astype("float64")
        if values.str.fullmatch(DATE).sum() * 2 > len(values):
            return self._dates(column, values)
        percent, as_written, values = values.str.endswith("%"), values, _without_limits(_bare(values))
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
            if self.independent and self.separator == "," and (dotted := ambiguous & values.str.contains(r"\.")).any():
                raise self._fault(column, dotted.idxmax(), f"beside decimal commas, {_WHICH_MARK}")
            numbers = numbers.mask(ambiguous, comma)
        if percent.any() and (others := numbers[~percent]).between(0, 1).all() and (others % 1).any():
            remedy = "beside percentages, so it may be a share or a percentage. Write all the cells in one way."
            raise self._fault(column, (others % 1).idxmax(), remedy)
        numbers = self._beyond_limits(column, as_written, numbers)
        return _coded_dates(numbers) if DATE_COLUMN.search(column) else numbers

    def _beyond_limits(self, column: str, written: pd.Series, numbers: pd.Series) -> pd.Series:
        """The numbers, with those that were written as "<5" or ">60" moved past their limit. It notes how."""
        if not (censored := written.str.fullmatch(f"[<>≤≥].*|{_UNDETECTED}")).any():
            return numbers
        shift = 0.1 * written.str.match(">[^=]") - 0.5 * written.str.match("<[^=]")
        numbers, row = numbers + shift * numbers.abs(), censored.idxmax()
        note = (
            f'In "{column}", "{self.frame.at[row, column]}" was read as {numbers[row]:g}. A value below a limit counts '
            "as half of it, one above a limit as a tenth more, and an undetected one as 0."
        )
        if note not in self.notes:
            self.notes.append(note)
        return numbers

    def _typed_as_text(self, column: str, values: pd.Series) -> pd.Series:
        """Which of a workbook's values were typed as text.

        Its true numbers come with a point whatever its author saw, and never end in a needless zero.
        """
        text = values.str.contains(r",|\.\d*0$|\..*\.")
        doubtful = ~text & values.str.fullmatch(_DOUBTFUL_POINT)
        if doubtful.any() and (self.decimal == "comma" or "comma" in self._marks_elsewhere):
            remedy = "beside text with decimal commas. Have Excel convert the text to numbers, or save it as CSV."
            raise self._fault(column, doubtful.idxmax(), remedy)
        return text

    def _mark(self, column: str, values: pd.Series, row: object) -> str:
        """The decimal mark that the column shows, or else the sheet."""
        if not (marks := _marks(values)) and self.separator and self._sheet_mark:
            # That a file is divided by commas says nothing of a comma inside quotes.
            marks = {self._sheet_mark} if self._marks_elsewhere or not values.str.contains(",").any() else set()
        if len(marks) != 1:
            raise self._fault(column, row, _WHICH_MARK)
        return next(iter(marks))

    @property
    def _sheet_mark(self) -> str | None:
        marks = self._marks_elsewhere or ({"point"} if self.separator == "," else set())
        return next(iter(marks)) if len(marks) == 1 else None

    @cached_property
    def _text(self) -> pd.Series:
        """The distinct cells of the whole sheet."""
        return stacked(self.frame.loc[:, self.frame.dtypes == "str"]).dropna().drop_duplicates()

    @cached_property
    def _marks_elsewhere(self) -> set[str]:
        return _marks(_bare(self._text))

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
        values = values.str.replace(r"([A-Z]\d{4}):", r"\1 ", regex=True)  # SAS writes 27OCT2020:14:30:00.
        moments = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)
        # The general parser is slow, and would swap a day and a month that do not fit.
        worded = moments.isna() & values.str.contains("[A-Z]{2}") & ~values.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)")
        days = _days(moments).fillna(_days(pd.to_datetime(values[worded], format="mixed", errors="coerce", utc=True)))
        if days.isna().any():
            raise self._fault(column, days.isna().idxmax(), "where a date should be. Write it as 2024-01-31.")
        return days

    @cached_property
    def _order_elsewhere(self) -> Dates | None:
        return _order(self._text[self._text.str.fullmatch(_YEAR_LAST)])

    def _fault(self, column: str, row: object, remedy: str) -> InputError:
        return InputError(f'Row {row} of {self.name} has "{self.frame.at[row, column]}" in "{column}", {remedy}')


def _holds_categories(values: pd.Series, codes: np.ndarray) -> bool:
    """Whether a column is of categories, given its distinct `values` and each cell's index among them."""
    filled = ~values.str.fullmatch(NO_NUMBER)
    counts = np.bincount(codes[codes >= 0], minlength=len(values))[filled]
    values, number = values[filled], f"{_WITH_POINT}|{_WITH_COMMA}"
    if values.isin(_YES_NO).all() or counts[values.str.fullmatch(DATE)].sum() * 2 > counts.sum():
        return False
    # With no plain number beside them, a few such as "<18" and ">65" are bands.
    if values.str.fullmatch(number).any() or len(values) > 10:
        values = _without_limits(values)
    is_number = values.str.fullmatch(number)
    if is_number.all():
        return bool(values.str.fullmatch(r"0\d+").any() and values.str.fullmatch(r"\d+").all())
    numbers, words = values[is_number], values[~is_number]
    # Grades such as 1, 2, "3a" or "none", and codes such as 250.1 and "v45.1". A rare one may be a slip.
    small = len(numbers) and numbers.str.fullmatch(r"0\d+|1?\d").all()
    few = len(numbers) <= _MOST_GRADES or numbers.str.match(r"0\d").any()
    grades = small and few and not words.str.fullmatch(_NUMBER_AND_MORE).any()
    coded = grades or words.str.fullmatch(r"[a-z]{1,2}\d[\d.]*|\d+[a-d]").all()
    if coded and counts[~is_number].sum() >= 0.05 * counts.sum():
        return True
    # Many different numbers beside a word or two are amounts, however often the words occur.
    if len(numbers) > 3 * len(words):
        return False
    measured = counts[is_number | values.str.fullmatch(_NUMBER_AND_MORE)].sum() * 2 >= counts.sum()
    return not (measured and (len(numbers) or len(values) > 10))


def _without_limits(values: pd.Series) -> pd.Series:
    """The values with "<5" as "5", and "not detected" as "0"."""
    return values.str.replace(_BEYOND_LIMIT, r"\1", regex=True).mask(values.str.fullmatch(_UNDETECTED), "0")


def _read(values: pd.Series, mark: Decimal) -> pd.Series:
    """The numbers, or NaN where a value cannot be one with this decimal mark."""
    pattern, thousands = (_WITH_POINT, "[, ']") if mark == "point" else (_WITH_COMMA, "[. ']")
    return _floats(
        values.where(values.str.fullmatch(pattern)).str.replace(thousands, "", regex=True).str.replace(",", ".")
    )


def _floats(text: pd.Series) -> pd.Series:
    return text.astype("float64[pyarrow]").astype("float64")


def _bare(values: pd.Series) -> pd.Series:
    """The values without a final percent sign."""
    return values.str.replace(r"(\d) ?%$", r"\1", regex=True) if values.str.endswith("%").any() else values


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
    """Days since 1970, if the numbers are dates as DICOM (20240131) or Excel (45322) writes them."""
    if numbers.between(18_000_101, 22_001_231).all():
        days = _days(pd.to_datetime(as_strings(numbers), format="%Y%m%d", errors="coerce", utc=True))
        return days if days.notna().all() else numbers
    return numbers - _EXCEL_DAYS_TO_1970 if numbers.between(3_000, 80_000).all() else numbers
