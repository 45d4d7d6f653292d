"""A mask a picture."""

from typing import TYPE_CHECKING, Any, cast

import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted
from tasksets.inputs.base import Source
from tasksets.labels.base import LabelType
from tasksets.scans.masks import fit_masks
from tasksets.sheets.values import Cells

if TYPE_CHECKING:
    from tasksets.inputs.files.source import Files


class MaskLabels(LabelType):
    """A label is the path of a mask that outlines the picture's organs."""

    name = "mask"
    role = "mask"
    input_kind = "location"

    def parse(self, cells: Cells, column: str, notes: list[str]) -> pd.Series:
        return cells.frame[column]

    def of_array(self, labels: NDArray[Any]) -> Any:
        raise InputError('For arrays, label_type is "class", "number" or "multilabel". Masks are read from a sheet.')

    def further_columns(self, labels: pd.Series, source: Source, notes: list[str]) -> dict[str, pd.Series]:
        return fit_masks(cast("Files", source.as_pictures("Masks")).locations, labels, notes)

    def summary(self, table: pd.DataFrame, patients_known: bool) -> dict[str, list[str]]:
        return {"Labels": [f"{counted(table['label'].count(), 'mask')}."]} | super().summary(table, patients_known)
