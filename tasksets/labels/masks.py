"""A mask a picture."""

from typing import TYPE_CHECKING, Any, cast

import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted
from tasksets.inputs.base import Draft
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

    def parse(self, column: pd.Series, cells: Cells) -> pd.Series:
        return column

    def of_array(self, labels: NDArray[Any]) -> Any:
        raise InputError('For arrays, label_type is "class", "number" or "multilabel". Masks are read from a sheet.')

    def further_columns(self, labels: pd.Series, draft: Draft, cells: Cells, time: str | None) -> dict[str, pd.Series]:
        files = cast("Files", draft.source.as_pictures("Masks"))
        return super().further_columns(labels, draft, cells, time) | fit_masks(files.locations, labels, draft.notes)

    def summary(self, table: pd.DataFrame) -> dict[str, str]:
        return {"Labels": f"{counted(table['label'].count(), 'mask')}."} | super().summary(table)
