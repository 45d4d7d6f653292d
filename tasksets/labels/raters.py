"""Several raters' or rules' labels of a case, as one soft label."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from tasksets.common.errors import InputError, unknown
from tasksets.common.text import as_strings, one_spelling
from tasksets.labels.names import class_key, without_placeholders

Method = Literal["dawid-skene", "vote"]
SOFT = "soft label"  # The column of probabilities by class.
_MOST_CLASSES = 100
# Imagined ratings of each class by each rater, mostly right. They keep a rater of few cases from seeming infallible.
_IMAGINED, _IMAGINED_RIGHT = 2.0, 0.7


def combine_labels(ratings: Any, method: Method = "dawid-skene", *, anonymous: bool = False) -> pd.DataFrame:
    """The probability of each class, a row a case and a column a class, for `Cohort.with_labels`.

    Args:
        ratings: A DataFrame with a row a case and a column a rater or rule, missing where it gave no label.
        method: "vote" gives each class its share of the labels. "dawid-skene" estimates which classes each rater
            confuses, and weighs their labels by that (Dawid and Skene, 1979).
        anonymous: A column is not one rater, so all share one model of their errors.

    >>> combine_labels({"ann": ["flu", "flu"], "bo": ["gout", None]}, "vote")
       flu  gout
    0  0.5   0.5
    1  1.0   0.0
    """
    if method not in get_args(Method):
        raise unknown("way to combine labels", method, get_args(Method))
    frame = pd.DataFrame(ratings)
    columns = [as_strings(column) for _, column in frame.items()] or [pd.Series(dtype="str")]
    given = without_placeholders(one_spelling(pd.concat(columns, ignore_index=True), class_key)[0], [])
    codes, classes = pd.factorize(given, sort=True)
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise InputError(
            f"The raters used {len(classes)} labels, and 2 to {_MOST_CLASSES} can be combined. "
            "Give a row a case and a column a rater, with a class in each cell."
        )
    counts = (codes.reshape(len(columns), -1, 1) == np.arange(len(classes))).astype(float)  # [rater, case, label]
    rated = counts.any(axis=(0, 2))
    votes = counts[:, rated].sum(axis=0)
    chances = votes / votes.sum(axis=1, keepdims=True)
    if method == "dawid-skene":
        chances = _dawid_skene(votes[None] if anonymous else counts[:, rated], chances)
    combined = pd.DataFrame(np.nan, frame.index, classes)
    combined[rated] = chances
    return combined


def soft_labels(chances: pd.DataFrame, count: int) -> pd.DataFrame:
    """Each row's likeliest class as "label", and its probabilities by class as `SOFT`, from a column a class."""
    try:
        given = chances.astype(float).rename(columns=str).dropna(how="all")
    except (TypeError, ValueError) as error:
        raise InputError(
            "Soft labels are probabilities. To get them from raters' labels, use combine_labels."
        ) from error
    if (
        len(chances) != count
        or (given < 0).any(axis=None)
        or not np.allclose(given.to_numpy().sum(axis=1), 1, atol=0.02)
    ):
        raise InputError(f"Soft labels need a row for each of the {count} samples, with probabilities that sum to 1.")
    columns = {"label": given.idxmax(axis="columns").astype("str"), SOFT: pd.Series(given.to_dict("index"))}
    return pd.DataFrame(columns, chances.index)


def _dawid_skene(counts: NDArray[np.float64], chances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Expectation maximisation, from the votes."""
    classes = chances.shape[1]
    imagined = _IMAGINED * np.where(np.eye(classes), _IMAGINED_RIGHT, (1 - _IMAGINED_RIGHT) / (classes - 1))
    for _ in range(200):
        confusions = chances.T @ counts + imagined  # [rater, truth, label]
        confusions /= confusions.sum(axis=2, keepdims=True)
        evidence = (counts @ np.log(confusions).transpose(0, 2, 1)).sum(axis=0)
        before, chances = chances, scipy.special.softmax(np.log(chances.sum(axis=0) + 1) + evidence, axis=1)
        if np.abs(chances - before).max() < 1e-6:
            break
    return chances
