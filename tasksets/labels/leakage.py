"""Finding the features of a table that state the class."""

import numpy as np
import pandas as pd
import scipy

from tasksets.common.text import folded
from tasksets.inputs.base import Rows

MOST_ROWS = 50_000
# Sorted by a column that tells nothing, neighbours often differ in class. One that leaves this share of those
# differences is right about 98.5 times in 100.
_LEFT_OVER = 0.06
# The differences that chance must promise before their absence means anything: about 36 and 80 rows of two classes.
_FOR_CODES, FOR_AMOUNTS = 18, 40


def of_classes(features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
    """The features that all but state each row's class, each with the reason."""
    # A patient's many rows are one piece of evidence, or any constant of a patient would seem to tell the class.
    keys = pd.DataFrame({"label": labels, "patient": patients}).dropna().drop_duplicates()
    rows = np.random.default_rng(0).permutation(keys.index)[:MOST_ROWS]
    labels = labels.loc[rows]
    classes, names = pd.factorize(labels)
    if len(names) < 2:
        return {}
    reasons = {name: _reason(values, labels, classes) for name, values in features.loc[rows].items()}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(values: pd.Series, labels: pd.Series, classes: Rows) -> str:
    filled = values.notna().to_numpy()
    codes = pd.factorize(values, sort=True)[0]
    if values.dtype == "str" and labels[filled].nunique() > 1 and values[filled].equals(folded(labels[filled])):
        return "it repeats the label"
    if _sorts_classes(filled.astype(np.intp), classes):
        return "whether it is empty tells the class"
    if _sorts_classes(codes, classes) or _sorts_classes(codes[filled], classes[filled]):
        return "each of its values belongs to one class"
    if values.dtype.kind == "M" and _sets_a_class_apart(values[filled].rank(), classes[filled]):
        return "a class's dates are nearly all earlier or later than the others', which will not hold for new patients"
    if values.dtype.kind == "f" and _sorts_classes(codes[filled], classes[filled], ordered=True):
        return "each class has its own range of it"
    return ""


def _sets_a_class_apart(ranks: pd.Series, classes: Rows) -> bool:
    """Whether the ranks tell some class from the rest with an AUROC of 0.85, beyond chance (Mann-Whitney, p < 0.01).

    A date needs far less evidence than a measurement, which may rightly be all but diagnostic.
    """
    count, by_class = len(ranks), ranks.groupby(classes)
    if by_class.ngroups < 2:
        return False
    own = by_class.size()
    lead = (by_class.mean() - (count + 1) / 2).abs() / (count - own)  # The AUROC's distance from 0.5.
    chance = 2 * scipy.special.ndtr(-lead / np.sqrt((count + 1) / (12 * own * (count - own))))
    return bool(((lead >= 0.35) & (chance < 0.01 / (by_class.ngroups - 1))).any())


def _sorts_classes(codes: Rows, classes: Rows, ordered: bool = False) -> bool:
    """Whether rows with one value, or with neighbouring ones if `ordered`, hardly ever differ in class."""
    if len(codes) < _FOR_CODES:
        return False
    order = np.argsort(codes, kind="stable")
    alike = np.ones(len(codes) - 1, bool) if ordered else np.diff(codes[order]) == 0
    compared = classes[order][1:][alike]
    if len(compared) < len(codes) / 2:
        return False
    shares = np.bincount(compared) / len(compared)
    by_chance = len(compared) * (1 - shares @ shares)
    borders = np.count_nonzero(shares) - 1 if ordered else 0
    changes = np.count_nonzero(np.diff(classes[order])[alike]) - borders
    allowed = float(_LEFT_OVER * (by_chance - borders))
    enough = by_chance - 2 * borders >= (FOR_AMOUNTS if ordered else _FOR_CODES)
    return bool(enough and changes <= max(0.0, allowed - 1.5 * allowed**0.5))
