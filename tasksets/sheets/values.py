"""Cells as numbers, yes and no, dates or categories."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import Dates, Decimal
from tasksets.common.text import (
    MISSING_CODE,
    SPREADSHEET_ERROR,
    as_strings,
    folded,
    lowered,
    stacked,
)
from tasksets.sheets.columns import loose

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
# A name such as "days since index date" is that of a duration.
DATE_COLUMN = re.compile(r"^(?!(?i:.*(days|weeks|months|years|since))).*((?i:(?<![a-z])(date|dob)(?![a-z]))|Date)")
_EXCEL_DAYS_TO_1970 = 25569
_DAY = pd.Timedelta(days=1)


@dataclass
class Cells:
    """A sheet's columns as they were written, and all that is known of how to read them.

    Attributes:
        frame: Its index holds the row numbers that messages give.
        notes: The list to which it adds how it read cells such as "<5".
        independent: True for inputs to predict, none of which may be read differently because of another.
        counts: The `loose` names of the columns that are named as dates but hold plain numbers. It adds those it finds.
    """

    frame: pd.DataFrame
    name: str = "the table"
    separator: str = ","
    decimal: Decimal | None = None
    dates: Dates | None = None
    notes: list[str] = field(default_factory=list)
    independent: bool = False
    counts: set[str] = field(default_factory=set)

    def parse(self, column: str, wanted: ColumnType | None = None) -> pd.Series:
        """One column, as `typed` gives it."""
        return self.typed({column: wanted})[column]

    def typed(self, wanted: Mapping[str, ColumnType | None]) -> pd.DataFrame:
        """These columns, each as float64 for "number", as text for "category", and for None as whichever it holds."""
        # Plain numbers are read in all columns at once, since a table may have thousands.
        likely = [name for name, kind in wanted.items() if kind != "category" and not DATE_COLUMN.search(name)]
        types = self.frame.dtypes[likely]
        parts = [self._stored_numbers([name for name, dtype in types.items() if dtype.kind in "biuf"])]
        text = self.frame[types.index[types == "str"]]
        for mark in [self.decimal] if self.decimal else get_args(Decimal):
            if not text.empty:
                parts.append(self._plain_numbers(text, mark))
                text = text.drop(columns=parts[-1].columns)
        plain = set().union(*parts)
        if rest := {name: kind for name, kind in wanted.items() if name not in plain}:
            parts.append(pd.DataFrame(dict(self._other_columns(rest)), self.frame.index))
        return pd.concat(parts, axis="columns")[list(wanted)]

    def _other_columns(self, wanted: Mapping[str, ColumnType | None]) -> Iterator[tuple[str, Any]]:
        """The name and values of each column that needs a closer look. Their distinct cells are tidied together."""
        text = stacked(pd.DataFrame({name: as_strings(self.frame[name]) for name in wanted}, copy=False))
        codes, distinct = pd.factorize(text, use_na_sentinel=False)
        spelled = lowered(pd.Series(distinct)).str.replace("\u2212", "-")
        categories = folded(spelled).mask(spelled.str.fullmatch(_NO_CATEGORY)).array
        amounts = spelled.mask(spelled.str.fullmatch(NO_NUMBER))
        answers, has_digit = amounts.map(_YES_NO).to_numpy(float), amounts.str.contains(r"\d").to_numpy()
        is_answer = amounts.isin([*_YES_NO, np.nan]).to_numpy()
        for (name, kind), own in zip(wanted.items(), codes.reshape(len(wanted), len(self.frame)), strict=True):
            if kind != "category" and is_answer[own].all():
                yield name, answers[own]
            elif kind != "category" and self.frame[name].dtype.kind == "M":
                yield name, _days(self.frame[name])
            elif kind != "category" and self.frame[name].dtype.kind == "m":
                yield name, self.frame[name] / _DAY
            elif kind == "number" or (not kind and has_digit[own].any() and not _holds_categories(amounts.iloc[own])):
                cells = pd.Series(amounts.array[own], self.frame.index, name=name)
                values = cells.dropna().drop_duplicates()
                yield name, cells.map(self._numbers(values).set_axis(values))
            else:
                yield name, categories[own]

    def _stored_numbers(self, columns: list[str]) -> pd.DataFrame:
        """The columns that a DataFrame holds as numbers already."""
        numbers = self.frame[columns].astype(float)
        for name in numbers.columns[np.isinf(numbers).any()]:
            self._refuse(np.isinf(numbers[name]), "which is not finite. Mend or empty the cell.")
        return numbers

    def _plain_numbers(self, frame: pd.DataFrame, mark: Decimal) -> pd.DataFrame:
        """The columns of text whose numbers can be read in one way only, with this decimal mark and no other."""

        def by_column(cells: pd.Series) -> pd.DataFrame:
            return pd.DataFrame(cells.to_numpy().reshape(frame.shape, order="F"), frame.index, frame.columns)

        text, sign = stacked(frame), "." if mark == "point" else ","
        plain, doubtful = (text.str.fullmatch(form.replace(r"\.", f"[{sign}]")) for form in (_PLAIN, _DOUBTFUL_POINT))
        fits = by_column(plain | text.isin(["NA", "NaN", "nan", np.nan])).all()
        unsettled = (
            fits & by_column(doubtful).any() & ~by_column(text.str.contains(sign, regex=False) & ~doubtful).any()
        )
        if unsettled.any() and not (self.separator and (self.decimal or self._sheet_marks == {mark})):
            fits &= ~unsettled
        return by_column(_floats(text.where(plain), sign)).loc[:, fits]

    def _numbers(self, values: pd.Series) -> pd.Series:
        """The numbers for a column's distinct `values`, which are indexed by the row where each first occurs."""
        if values.str.fullmatch(DATE).mean() > 0.5:
            return self._dates(values)
        numbers = self._decimals(_without_limits(_without_percent(values)))
        others = numbers.mask(values.str.endswith("%"))
        if others.hasnans and others.dropna().between(0, 1).all():
            remedy = "beside percentages, so it may be a share or a percentage. Write all the cells in one way."
            self._refuse(others % 1 > 0, remedy)
        numbers += numbers.abs() * (0.1 * values.str.match(">[^=]") - 0.5 * values.str.match("<[^=]"))
        for row in values.index[values.str.fullmatch(f"[<>≤≥].*|{_UNDETECTED}")][:1]:
            note = (
                f'In "{values.name}", "{self.frame[values.name][row]}" was read as {numbers[row]:g}. A value below a '
                "limit counts as half of it, one above a limit as a tenth more, and an undetected one as 0."
            )
            if note not in self.notes:  # A column may be read several times: as a feature, and as the time.
                self.notes.append(note)
        return self._coded_dates(numbers) if DATE_COLUMN.search(str(values.name)) else numbers

    def _decimals(self, values: pd.Series) -> pd.Series:
        """Numbers with a decimal point or comma. Where one could have either, the column decides, or else the sheet."""
        point, comma = _read(values, _WITH_POINT, "."), _read(values, _WITH_COMMA, ",")
        written = values.notna() if self.separator else self._typed_as_text(values)
        if self.decimal:
            point = comma = (point if self.decimal == "point" else comma).where(written, point)
        numbers = point.fillna(comma)
        self._refuse(
            ~np.isfinite(numbers),
            f"where a number{f' with a decimal {self.decimal}' if self.decimal else ''} should be. Mend or empty "
            "the cell. If the column holds no amounts, train with it in categories= or ignore=.",
        )
        if not (ambiguous := written & (numbers != comma) & comma.notna()).any():
            return numbers
        marks = _marks(values[written])
        if not marks and self.separator:
            # That a file is divided by commas says nothing of a comma inside quotes.
            marks = self._marks_shown if values.str.contains(",").any() else self._sheet_marks
        self._refuse(ambiguous & (len(marks) != 1), _WHICH_MARK)
        if "point" in marks:
            return numbers
        if self.independent and self.separator == ",":
            self._refuse(ambiguous & values.str.contains("[.]"), f"beside decimal commas, {_WHICH_MARK}")
        return numbers.mask(ambiguous, comma)

    def _typed_as_text(self, values: pd.Series) -> pd.Series:
        """Which of a workbook's values were typed as text.

        Its true numbers come with a point whatever its author saw, and never end in a needless zero.
        """
        text = values.str.contains(r",|\.\d*0$|\..*\.")
        if self.decimal == "comma" or "comma" in self._marks_shown:
            remedy = "beside text with decimal commas. Have Excel convert the text to numbers, or save it as CSV."
            self._refuse(~text & values.str.fullmatch(_DOUBTFUL_POINT), remedy)
        return text

    @cached_property
    def _text(self) -> pd.Series:
        """The distinct cells of the whole sheet."""
        return stacked(self.frame.select_dtypes("str")).drop_duplicates()

    @cached_property
    def _marks_shown(self) -> set[str]:
        """The decimal marks that some cell of the sheet leaves no doubt about."""
        return _marks(_without_percent(self._text))

    @property
    def _sheet_marks(self) -> set[str]:
        """The marks that are shown. With none, a file that is divided by commas has decimal points."""
        return {"point"} if self.separator == "," and not self._marks_shown else self._marks_shown

    def _dates(self, values: pd.Series) -> pd.Series:
        """Written dates as days since 1970."""
        self._refuse(values.str.fullmatch(_SHORT_YEAR), "a date with no century. Write dates as 2024-01-31.")
        if values.str.fullmatch(_YEAR_LAST).any():
            order = self.dates or _order(values) or _order(self._text)
            day_first, month_first = (
                values.str.replace(f"^{_YEAR_LAST}$", form, regex=True) for form in (r"\3-\2-\1\4", r"\3-\1-\2\4")
            )
            remedy = 'where the day or the month could come first. Give dates="day-first" or dates="month-first".'
            self._refuse((day_first != month_first) & (order is None), remedy)
            values = day_first if order == "day-first" else month_first
        values = values.where(values.str.fullmatch(_CLEAR_DATE)).str.upper()
        values = values.str.replace(r"([A-Z]\d{4}):", r"\1 ", regex=True)  # SAS writes 27OCT2020:14:30:00.
        days = _days(values, "ISO8601")
        # The general parser is slow, and would swap a day and a month that do not fit.
        worded = days.isna() & values.str.contains("[A-Z]{2}") & ~values.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)")
        days = days.fillna(_days(values[worded], "mixed"))
        self._refuse(days.isna(), "where a date should be. Write it as 2024-01-31.")
        return days

    def _coded_dates(self, numbers: pd.Series) -> pd.Series:
        """Days since 1970, if all the numbers are dates as DICOM (20240131) or Excel (45322) writes them.

        Among inputs to predict, each number is judged by itself, unless the column is among the `counts`.
        """
        dicom = _days(as_strings(numbers[numbers.between(18_000_101, 22_001_231)]), "%Y%m%d")
        days = (numbers.where(numbers.between(3_000, 80_000)) - _EXCEL_DAYS_TO_1970).fillna(dicom)
        if days.hasnans and not self.independent:
            self.counts.add(loose(str(numbers.name)))
        return numbers if loose(str(numbers.name)) in self.counts else days.fillna(numbers)

    def _refuse(self, wrong: pd.Series, remedy: str) -> None:
        """Raise an error for the first row that is `wrong`, if any is. The Series has its column's name."""
        if wrong.any():
            row, column = wrong.idxmax(), wrong.name
            raise InputError(f'Row {row} of {self.name} has "{self.frame[column][row]}" in "{column}", {remedy}')


def _holds_categories(cells: pd.Series) -> bool:
    """Whether a column with digits in it holds categories, and not amounts or dates."""
    counts, total = cells.value_counts(), cells.count()
    values, number = counts.index.to_series(), f"{_WITH_POINT}|{_WITH_COMMA}"
    if counts[values.str.fullmatch(DATE)].sum() > total / 2:
        return False
    values = folded(_without_percent(values))
    # With no plain number beside them, a few such as "<18" and ">65" are bands.
    if values.str.fullmatch(number).any() or len(values) > 10:
        values = _without_limits(values)
    is_number, with_unit = values.str.fullmatch(number), values.str.fullmatch(_NUMBER_AND_MORE)
    numbers, words = values[is_number], values[~is_number]
    if words.empty:
        return values.str.fullmatch(r"0\d+").any() and values.str.fullmatch(r"\d+").all()
    # Grades such as 1, 2, "3a" or "none", and codes such as 250.1 and "v45.1". A rare one may be a slip.
    small = len(numbers) and numbers.str.fullmatch(r"0\d+|1?\d").all()
    few = len(numbers) <= _MOST_GRADES or numbers.str.match(r"0\d").any()
    grades = small and few and not with_unit[~is_number].any()
    coded = grades or words.str.fullmatch(r"[a-z]{1,2}\d[\d.]*|\d+[a-d]").all()
    if coded and counts[~is_number].sum() >= 0.05 * total:
        return True
    # Many different numbers beside a word or two are amounts, however often the words occur.
    measured = counts[is_number | with_unit].sum() >= total / 2 and (len(numbers) or len(values) > 10)
    return len(numbers) <= 3 * len(words) and not measured


def _without_limits(values: pd.Series) -> pd.Series:
    """The values with "<5" as "5", and "not detected" as "0"."""
    return values.str.replace(_BEYOND_LIMIT, r"\1", regex=True).mask(values.str.fullmatch(_UNDETECTED), "0")


def _without_percent(values: pd.Series) -> pd.Series:
    return values.str.replace(r"(\d) ?%$", r"\1", regex=True)


def _read(values: pd.Series, pattern: str, sign: str) -> pd.Series:
    """The numbers with this decimal `sign`, whatever divides their thousands; NaN where the `pattern` does not fit."""
    fitting = values.where(values.str.fullmatch(pattern) & values.str.isascii())  # Other scripts have digits too.
    return _floats(fitting.str.replace(rf"[^\de{sign}+-]", "", regex=True), sign)


def _floats(text: pd.Series, sign: str) -> pd.Series:
    """Numbers whose only mark is this decimal `sign`."""
    return (text if sign == "." else text.str.replace(sign, ".")).astype("float64[pyarrow]").astype(float)


def _marks(values: pd.Series) -> set[str]:
    """The decimal marks that some value leaves no doubt about."""
    point, comma = values.str.fullmatch(_WITH_POINT), values.str.fullmatch(_WITH_COMMA)
    return {"point" if fits else "comma" for fits in point[point != comma].unique()}


def _order(values: pd.Series) -> Dates | None:
    """The order of day and month, if the dates among these values show it."""
    dates = values[values.str.fullmatch(_YEAR_LAST)]
    # Nobody who writes dots puts the month first.
    day_first = dates.str.match(r"(1[3-9]|[23]\d)\D|\d+\.").any()
    month_first = dates.str.match(r"\d+\D(1[3-9]|[23]\d)\D").any()
    return None if day_first == month_first else "day-first" if day_first else "month-first"


def _days(dates: pd.Series, form: str | None = None) -> pd.Series:
    """Days since 1970, or NaN where a date does not fit this format of `pd.to_datetime`."""
    return (pd.to_datetime(dates, format=form, errors="coerce", utc=True) - pd.Timestamp("1970", tz="UTC")) / _DAY
