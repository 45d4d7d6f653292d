"""Finding the column that orders a patient's rows."""

import re
from collections.abc import Mapping

from tasksets.common.errors import InputError
from tasksets.common.options import LabelType
from tasksets.sheets.columns import named
from tasksets.sheets.values import Cells

NO_TIME = "none"
_WORDS = {"time", "timestamp", "timepoint", "datetime", "date", "day", "days", "week", "month", "visit"}
_NOT_OF_THE_ROW = {"birth", "death", "onset", "diagnosis", "per", "type", "id"}


def time_column(cells: Cells, label_type: LabelType, asked: str | None, taken: Mapping[str, str]) -> str | None:
    """The column that was asked for, or for numbers the only one that is called like a time and holds one."""
    if asked and label_type != "number":
        raise InputError('time= orders the rows of a regression. Add label_type="number", or leave it out.')
    if asked or label_type != "number":
        return asked if asked in (None, NO_TIME) else named(str(asked), cells.frame.columns)
    found = [column for column in cells.frame if column not in taken.values() and _is_time(cells, column)]
    return found[0] if len(found) == 1 else None


def _is_time(cells: Cells, column: str) -> bool:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column).lower()))
    return bool(words & _WORDS and not words & _NOT_OF_THE_ROW) and cells.parse(column).dtype.kind == "f"
