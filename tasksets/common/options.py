"""What a user may say about how a source is to be read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from tasksets.common.errors import InputError, listed, unknown

EACH_ROW = "each-row"
ROLES = ("label", "patient", "site", "group")

AnyPath = str | PathLike[str]
FromPath = str | Callable[[Path], object]
Names = str | Iterable[str]
Decimal = Literal["point", "comma"]
Dates = Literal["day-first", "month-first"]
LabelTypeName = Literal["class", "number", "multilabel", "mask"]


@dataclass(frozen=True)
class Options:
    """The keywords of `Cohort.read`, which describes them; and `most_rows`, past which a sheet is refused."""

    kind: str | None = None
    label: str | None = None
    label_type: LabelTypeName | None = None
    patient: FromPath | None = None
    site: FromPath | None = None
    group: FromPath | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    path: str | None = None
    mask: str | None = None
    bag: FromPath | None = None
    question: str | None = None
    text: str | None = None
    leads: tuple[str, ...] = ()
    magnification: float | str | None = None
    tiles: int | None = None
    time: str | None = None
    raters: tuple[str, ...] = ()
    terms: str | None = None
    ontology: Any = None  # A path, or an `Ontology`.
    files: AnyPath | None = None
    series: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: Decimal | None = None
    dates: Dates | None = None
    most_rows: int | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """From keywords as a user gives them, where one name may stand for a list."""
        known = [each.name for each in fields(cls)]
        for name in keywords.keys() - known:
            raise unknown("reading option", name, known)
        lists = {name: names(keywords.get(name)) for name in ("features", "ignore", "categories", "leads", "raters")}
        return cls(**{**keywords, **lists})

    def __post_init__(self) -> None:
        for role in ("patient", "site", "group", "bag"):
            if not (isinstance(given := self[role], str | None) or callable(given)):
                raise InputError(f"{role}={given!r} is no column's name, pattern or function. Name one column.")
        for what, given, choices in (
            ("label type", self.label_type, LabelTypeName),
            ("decimal mark", self.decimal, Decimal),
            ("order of dates", self.dates, Dates),
        ):
            if given not in (None, *get_args(choices)):
                raise unknown(what, given, get_args(choices))

    def __getitem__(self, keyword: str) -> Any:
        """What was given for a keyword, such as a role."""
        return getattr(self, keyword)

    def refuse(self, what: str, *keywords: str) -> None:
        """Refuse those of the `keywords` that were given, since they would do nothing to a source read as `what`."""
        if idle := [f"{keyword}=" for keyword in keywords if self[keyword]]:
            raise InputError(f"The source is read as {what}, so {listed(idle)} cannot apply. Leave that out.")


def check_rows(name: str, rows: int, most: int | None) -> None:
    """Refuse a sheet of which so many rows have been found, if that is more than `most`."""
    if most is not None and rows > most:
        raise InputError(f"{name} has more rows than the limit, which is {most:,}. Split it.")


def names(given: Names | None) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))
