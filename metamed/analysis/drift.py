"""Whether a batch of new inputs has moved away from the cases that a predictor was made for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from metamed.analysis.arrays import Floats, some_rows
from metamed.analysis.decisions import means_by
from metamed.scorers import Scorer
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.inputs.base import Rows

_MOST_CLASSES = 64
_MOST_ROWS = 2000
_MOST_DIRECTIONS = 40  # With more, the test would notice the small errors of scales fitted to the examples themselves.
_LEAST_FREEDOM = 3  # Patients beyond the first of each class. Fewer say nothing of how patients vary.


@dataclass(frozen=True)
class Drift:
    """A test of a batch against the support set, or the cohort of `calibrated`. It prints as a sentence.

    Attributes:
        shifted: Whether no mix of those cases' classes explains the batch.
        p_value: How often a batch from their source would lie so far from every mix.
        size: That distance, as a share of a patient's usual distance from the mean of their class.
        patients: How many the batch has.
    """

    shifted: bool
    p_value: float
    size: float
    patients: int

    def __str__(self) -> str:
        figures = f"({counted(self.patients, 'patient')}, p = {self.p_value:.2g}, size {self.size:.2f})"
        if not self.shifted:
            return f"These inputs are like the predictor's own cases {figures}."
        causes = "a new device, protocol, unit or class"
        return f"These inputs differ from the predictor's own cases {figures}. Check for {causes}."


class Reference(NamedTuple):
    """What the test needs of the cases that it compares with, as `Encoder.plain_vectors`. Empty if they are too few.

    Attributes:
        means: Of each class's patients, `[classes, d]`.
        counts, variances: For each class, its patients, and their mean squared distance from its true mean.
        freedom: In how many directions patients vary, in effect; and how many patients that was estimated from.
    """

    means: Tensor = torch.empty(0)
    counts: Tensor = torch.empty(0)
    variances: Tensor = torch.empty(0)
    freedom: Tensor = torch.empty(0)

    @classmethod
    def of(cls, vectors: Tensor, classes: Rows, units: Rows, others: Tensor) -> "Reference":
        """`others` are the centres `[m, d]` of classes that the predictor knows without examples."""
        patients, pairs = pd.factorize(units * _MOST_CLASSES + classes % _MOST_CLASSES)
        vectors = means_by(vectors.cpu().double(), patients)
        classes = pd.factorize(pairs % _MOST_CLASSES)[0]
        means = means_by(vectors, classes)
        counts = torch.from_numpy(np.bincount(classes)).double()
        residuals = vectors - means[classes]
        freedom = len(vectors) - len(means)
        squares = residuals.square().sum(dim=1, keepdim=True)
        if freedom < _LEAST_FREEDOM or not squares.sum() > 1e-12:
            return cls()
        pooled = squares.sum() / freedom
        # A class's own few patients say little, so the pooled variance counts as three more.
        variances = (means_by(squares, classes)[:, 0] * counts + 3 * pooled) / (counts + 2)
        means = torch.cat([means, others.cpu()])
        counts = torch.cat([counts, counts.mean().expand(len(others))])
        variances = torch.cat([variances, pooled.expand(len(others))])
        some = residuals[some_rows(len(residuals), _MOST_ROWS)]
        directions = _directions(some @ some.T, min(freedom, len(some)), vectors.shape[1])
        return cls(means.float(), counts, variances, torch.tensor([directions, freedom]))


def _directions(gram: Tensor, freedom: int, width: int) -> float:
    """tr(S)² / tr(S²), without the bias of few rows (Bai and Saranadasa, 1996)."""
    trace = gram.trace().item()
    squares = gram.square().sum().item()
    unbiased = (squares - trace**2 / freedom) * freedom**2 / ((freedom - 1) * (freedom + 2))
    return float(np.clip(trace**2 / max(unbiased, 1e-30), 1, min(width, _MOST_DIRECTIONS)))


def drift(scorer: Scorer, reference: Reference, cohort: Cohort, false_alarms: float) -> Drift:
    """Dempster's (1958) test of two means in many dimensions, against the mix of classes that suits the batch best."""
    if not 0 < false_alarms < 1:
        raise InputError(f"false_alarms={false_alarms} must lie between 0 and 1, such as 0.01.")
    if not len(reference.means):
        raise InputError(
            f"The test of drift needs examples that show how patients vary: {_LEAST_FREEDOM} patients beyond the "
            "first of each class. Add examples, or calibrate it on more patients."
        )
    if not cohort:
        raise InputError("The batch is empty. Give at least one input.")
    cohort = cohort.take(np.sort(some_rows(len(cohort), _MOST_ROWS)))
    vectors = scorer.map(scorer.encoder.plain_vectors, cohort, checked=False)
    owners, patients = pd.factorize(cohort.column("patient"))
    means, counts, variances, (directions, freedom) = (each.double().numpy() for each in reference)
    gaps = means - means_by(vectors, owners).mean(dim=0).numpy()  # Patients weigh equally.
    gram = gaps @ gaps.T
    # For a mix s of the classes, s gram s is the squared distance, and s chance s is what chance alone would give.
    chance = np.diag(variances / counts) + (variances[:, None] + variances) / (2 * len(patients))
    mix = _best_mix(gram, chance)
    distance = mix @ gram @ mix
    expected = mix @ chance @ mix
    p_value = float(scipy.special.fdtrc(directions, directions * freedom, max(distance, 0) / expected))
    size = float(np.sqrt(max(distance - expected, 0) / (mix @ variances)))
    return Drift(p_value < false_alarms, p_value, size, len(patients))


def _best_mix(gram: Floats, chance: Floats) -> Floats:
    """The proportions at which the distance is least, relative to chance."""

    def ratio(mix: Floats) -> tuple[Floats, Floats]:
        value = (mix @ gram @ mix) / (expected := mix @ chance @ mix)
        return value, 2 * (gram @ mix - value * chance @ mix) / expected

    starts = np.full(len(gram), 0.5), np.eye(len(gram))[(gram.diagonal() / chance.diagonal()).argmin()] + 1e-3
    fits = [scipy.optimize.minimize(ratio, start, jac=True, bounds=[(1e-9, None)] * len(gram)) for start in starts]
    best = min(fits, key=lambda fit: fit.fun).x
    return best / best.sum()
