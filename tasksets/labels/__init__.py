"""The types of label, one file for each. A cohort's is `cohort.labelling`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError, unknown
from tasksets.labels.base import LabelType
from tasksets.labels.classes import ClassLabels
from tasksets.labels.findings import FindingLabels, label_of
from tasksets.labels.masks import MaskLabels
from tasksets.labels.number import NumberLabels

LABEL_TYPES: dict[str, LabelType] = {
    each.name: each for each in (ClassLabels(), NumberLabels(), FindingLabels(), MaskLabels())
}


def labels_of_array(labels: NDArray[Any], count: int, asked: str | None) -> tuple[Any, Any]:
    """An array's labels, one for each of `count` rows, and the name of their type: as `asked`, or as they look."""
    if asked not in (None, *LABEL_TYPES):
        raise unknown("label type", asked, LABEL_TYPES)
    if labels.ndim == 2 and labels.size > count == len(labels) and np.isin(labels, (0, 1)).all():
        if asked == "multilabel" or (asked is None and (labels.sum(axis=1) != 1).any()):
            # The findings are named by their columns' numbers.
            return [label_of(sorted(map(str, np.flatnonzero(row)))) for row in labels], "multilabel"
        raise InputError(f'The labels have the shape {labels.shape}. Give one a row, or label_type="multilabel".')
    fractions = labels.dtype.kind == "f" and not np.isinf(labels).any() and np.nan_to_num(labels % 1).any()
    name = asked or ("number" if fractions else "class")
    return LABEL_TYPES[name].of_array(labels.reshape(-1)), name
