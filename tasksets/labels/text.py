"""Labels other than one class, as the text that a cohort's `label` column holds."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.options import LabelType
from tasksets.common.text import folded, one_spelling

SOFT = "soft label"  # The column of probabilities by class.
NO_FINDING = "no finding"  # An empty cell would mean that nobody has looked.
_NOTHING = r"no[ _-]?findings?|none|normal"


def findings_in(label: str) -> list[str]:
    return [] if label == NO_FINDING else label.split("|")


def tidy_findings(labels: pd.Series, name: str) -> pd.Series:
    """Each row's findings in one spelling each, sorted."""
    if not labels.str.contains("|", regex=False).any() and (listing := labels.str.contains("[;,]")).any():
        parts = folded(labels[listing].str.split("[;,]", regex=True).explode())
        # A comma may be part of a name. It is not where the parts also occur alone.
        if (alone := parts.isin(folded(labels[~listing].dropna()))).any():
            row = alone.idxmax()
            raise InputError(f'{name} has "{labels[row]}" at row {row}. Put "|" between the findings of a row.')
    parts = one_spelling(labels.dropna().str.split("|").explode().astype("str"))[0].dropna()
    found = parts[~folded(parts).str.fullmatch(_NOTHING)]
    joined = found.groupby(level=0).agg(lambda names: "|".join(sorted(set(names))))
    return joined.reindex(parts.index.unique(), fill_value=NO_FINDING).reindex(labels.index).astype("str")


def labels_of_array(labels: NDArray[Any], count: int, label_type: LabelType | None) -> tuple[Any, LabelType]:
    """An array's labels, one a row, and their type."""
    if label_type not in (None, "class", "number", "multilabel"):
        raise InputError('For arrays, label_type is "class", "number" or "multilabel". Masks are read from a sheet.')
    if labels.ndim == 2 and labels.size > count == len(labels) and np.isin(labels, (0, 1)).all():
        if label_type == "multilabel" or (label_type is None and (labels.sum(axis=1) != 1).any()):
            return ["|".join(sorted(map(str, np.flatnonzero(row)))) or NO_FINDING for row in labels], "multilabel"
        raise InputError(f'The labels have the shape {labels.shape}. Give one a row, or label_type="multilabel".')
    if label_type == "multilabel":
        return tidy_findings(pd.Series(labels.reshape(-1)).astype("str"), "The cohort"), label_type
    numbers = labels.dtype.kind in "biuf" and not np.isinf(labels).any()
    if label_type == "number" and not numbers:
        raise InputError('label_type="number" needs finite numbers as labels, with NaN where there is none.')
    fractions = numbers and labels.dtype.kind == "f" and np.nan_to_num(labels % 1).any()
    label_type = label_type or ("number" if fractions else "class")
    return labels.astype(float) if label_type == "number" else labels, label_type


def soft_labels(chances: pd.DataFrame, count: int) -> tuple[pd.Series, pd.Series]:
    """Each row's likeliest class, and its probabilities by class."""
    try:
        values = chances.to_numpy(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            "Soft labels are probabilities. To get them from raters' labels, use combine_labels."
        ) from error
    given = ~np.isnan(values).all(axis=1)
    if len(values) != count or (values < 0).any() or not np.allclose(values[given].sum(axis=1), 1, atol=0.02):
        raise InputError(f"Soft labels need a row for each of the {count} samples, with probabilities that sum to 1.")
    names = list(map(str, chances.columns))
    rows = [
        dict(zip(names, row.tolist(), strict=True)) if has else None for row, has in zip(values, given, strict=True)
    ]
    return pd.Series([row and max(row, key=row.__getitem__) for row in rows], dtype="str"), pd.Series(
        rows, dtype=object
    )


def multi_hot(labels: Iterable[str], findings: Sequence[str]) -> NDArray[np.float32]:
    """`[n, findings]`. Other findings are passed over."""
    codes, distinct = pd.factorize(np.array(list(labels), object))
    rows = [np.isin(findings, findings_in(label)) for label in distinct]
    return np.array(rows, np.float32).reshape(len(distinct), len(findings))[codes]
