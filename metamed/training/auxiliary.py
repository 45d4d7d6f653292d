"""Further clinical labels, such as age and sex, learned beside the episodes (Caruana, 1997)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.nn.functional import left_out_scores
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Episode

_WEIGHT = 0.3
_MOST_CATEGORIES = 50


class Auxiliary:
    """Asks that ridge regression on an episode's other rows predicts each row's further labels.

    That needs no layer of its own, so nothing of these labels is left in the learner. A missing value adds no loss.
    """

    def __init__(self, cohort: Cohort, columns: Sequence[str]) -> None:
        if cohort.encoded_kind != cohort.kind:
            raise InputError("auxiliary= labels whole samples, and masks are learned point by point. Leave it out.")
        coded = np.hstack([_coded(cohort.column(name)) for name in columns])
        self._y = torch.zeros(cohort.rows.max() + 1, coded.shape[1])  # By the rows of the source.
        self._y[cohort.rows] = torch.from_numpy(coded).float()
        self._columns = len(columns)

    def loss(self, vectors: Tensor, rows: Cohort) -> Tensor:
        """`vectors [n, d]` are those of these rows of the cohort."""
        y = self._y[rows.rows].to(vectors.device)
        errors = (left_out_scores(vectors, y.nan_to_num()) - y).where(y.isfinite(), 0)
        return _WEIGHT * errors.square().sum(dim=1).mean() / self._columns


def with_auxiliary(learner: Learner, auxiliary: Auxiliary | None) -> Callable[[Episode[Any]], Tensor]:
    """The learner's loss, and with it that of the further labels of each episode's queries, if there are any."""
    if not auxiliary:
        return learner.loss

    def loss(episode: Episode[Any]) -> Tensor:
        vectors = learner.encoder(learner.loaded(episode.query).inputs)
        return learner.loss(episode) + learner.logged("auxiliary", auxiliary.loss(vectors, episode.query.cohort))

    return loss


def _coded(column: pd.Series) -> np.ndarray:
    """A number, or an indicator a category, `[n, k]`: centred, with a total variance of 1, and NaN where missing."""
    numbers = pd.to_numeric(column, errors="coerce")
    if numbers.abs().eq(np.inf).any():
        raise InputError(f'The auxiliary column "{column.name}" holds an infinite value. Mend it, or empty that cell.')
    if numbers.count() == column.count():
        values = numbers.to_numpy(float, na_value=np.nan)[:, None]
    elif column.nunique() <= _MOST_CATEGORIES:
        values = pd.get_dummies(column.astype("str").str.casefold()).to_numpy(float, copy=True)
        values[column.isna()] = np.nan
    else:
        raise InputError(
            f'The auxiliary column "{column.name}" holds {column.nunique()} different texts. Name a column of '
            f"numbers, or of at most {_MOST_CATEGORIES} categories."
        )
    if column.nunique() < 2 or not (variance := np.nanvar(values, axis=0).sum()):
        raise InputError(f'The auxiliary column "{column.name}" does not vary, so it teaches nothing. Leave it out.')
    return (values - np.nanmean(values, axis=0)) / variance**0.5
