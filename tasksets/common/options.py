"""What a user may say about how a source is to be read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

from tasksets.common.errors import unknown

EACH_ROW = "each-row"

AnyPath = str | PathLike[str]
FromPath = str | Callable[[Path], object]
Names = str | Iterable[str]
Decimal = Literal["point", "comma"]
Dates = Literal["day-first", "month-first"]
LabelType = Literal["class", "number", "multilabel", "mask"]


@dataclass(frozen=True)
class Options:
    """The keywords of `Cohort.read`, which describes them."""

    label: str | None = None
    label_type: LabelType | None = None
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
    time: str | None = None
    raters: tuple[str, ...] = ()
    terms: str | None = None
    ontology: AnyPath | None = None
    files: AnyPath | None = None
    series: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: Decimal | None = None
    dates: Dates | None = None

    def __post_init__(self) -> None:
        if self.label_type not in (None, *get_args(LabelType)):
            raise unknown("label type", self.label_type, get_args(LabelType))
        if self.decimal not in (None, "point", "comma"):
            raise unknown("decimal mark", self.decimal, ["point", "comma"])
        if self.dates not in (None, "day-first", "month-first"):
            raise unknown("order of dates", self.dates, ["day-first", "month-first"])


def names(given: Names | None) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    return () if given is None else (given,) if isinstance(given, str) else tuple(map(str, given))
