"""A mask a picture."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted
from tasksets.labels.base import LabelType
from tasksets.sheets.values import Cells


class MaskLabels(LabelType):
    """A label is the path of a mask that outlines the picture's organs."""

    name = "mask"
    role = "mask"

    def parse(self, cells: Cells, column: str, notes: list[str]) -> pd.Series:
        return cells.frame[column]

    def of_array(self, labels: NDArray[Any]) -> Any:
        raise InputError('For arrays, label_type is "class", "number" or "multilabel". Masks are read from a sheet.')

    def summary(self, table: pd.DataFrame, patients_known: bool) -> dict[str, list[str]]:
        return {"Labels": [f"{counted(table['label'].count(), 'mask')}."]} | super().summary(table, patients_known)
