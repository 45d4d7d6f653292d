"""What turns scores into probabilities, prediction sets and intervals, from scores that were held out by patient."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metamed.targets.weights import balancing
from tasksets.common.errors import InputError

_DOUBT = 1.2  # How far, in log units, a task's best scale may lie from the expected one. Tasks differ widely.
_SIMILAR = 2  # Classes are of similar size if neither has more than this many times the other's patients.
ROUNDING = 1e-4  # Scores that differ by less than this share of their size, or of 1, are tied.


class HeldOut(NamedTuple):
    """Labelled cases, each scored by a predictor that was adapted without its patient. There may be none.

    Attributes:
        rows: Their positions in the support set, or in the validation set.
        scores, y: `[n, outputs]` each.
        units: A number for each, shared by a patient's.
        patients: For each output, how many of its patients can be held out. The rows may be only a sample of those.
        sampled: Whether they are.
    """

    rows: np.ndarray
    scores: Tensor
    y: Tensor
    units: np.ndarray
    patients: Tensor
    sampled: bool = False

    @property
    def patient_count(self) -> int:
        return len(set(self.units))


class Calibration(NamedTuple):
    """The map from scores to logits, and the held-out results from which sets and intervals follow.

    Attributes:
        scale, shift: The logits are `scale * (scores - shift)`.
        smoothing: The proportion of the probability that is divided evenly, where nothing could test the scale.
        conformity: For each held-out example, the probability that its true class got; for a number, minus its error.
        weights: Its weight. They sum to the number of held-out patients.
        sizes: How many patients its class has.
        class_sizes: How many each class has. A class of none is in every set.
    """

    scale: Tensor = torch.ones(())
    shift: Tensor = torch.zeros(())
    smoothing: Tensor = torch.zeros(())
    conformity: Tensor = torch.empty(0)
    weights: Tensor = torch.empty(0)
    sizes: Tensor = torch.empty(0)
    class_sizes: Tensor = torch.zeros(())

    def logits(self, scores: Tensor) -> Tensor:
        """Calibrated logits `[n, outputs]`, for outputs that are equally common."""
        logits = self.scale * (scores.double() - self.shift)
        if not self.smoothing:
            return logits
        return ((1 - self.smoothing) * logits.softmax(dim=1) + self.smoothing / scores.shape[1]).log()

    def set_thresholds(self, coverage: float) -> Tensor:
        """For each class, the probability from which it is in a prediction set.

        Scores favour the classes with more examples, so those cannot vouch for a small one. Classes of similar size
        share a threshold (Ding et al., 2023). If they have too few patients, the smaller classes join them.
        """
        found = torch.empty_like(self.class_sizes, dtype=torch.float64)
        for size in self.class_sizes.unique():
            no_larger = self.sizes <= _SIMILAR * size
            for rows in no_larger & (_SIMILAR * self.sizes >= size), no_larger:
                if (threshold := conformal_quantile(self.conformity[rows], self.weights[rows], coverage)) > -np.inf:
                    break
            found[self.class_sizes == size] = threshold
        return found


def conformal_quantile(values: Tensor, weights: Tensor, coverage: float) -> float:
    """The value that this proportion of new patients will reach; minus infinity with too few patients to tell.

    The `weights` of one patient's `values` sum to 1.
    """
    if not 0 < coverage < 1:
        raise InputError(f"coverage={coverage} must lie between 0 and 1, such as 0.9.")
    order = values.argsort()
    ranks = weights[order].double().cumsum(dim=0).numpy()
    allowed = (1 - coverage) * (weights.sum().item() + 1)  # How many held-out patients may fall outside.
    if allowed < 1 - 1e-6 or not len(ranks):
        return -np.inf
    return float(np.interp(allowed, ranks, values[order].numpy()))


def patient_weights(units: np.ndarray) -> Tensor:
    """A weight for each row, such that the rows of each unit sum to 1."""
    _, unit, counts = np.unique(units, return_inverse=True, return_counts=True)
    return torch.from_numpy(1 / counts[unit])


def tied(scores: Tensor) -> bool:
    """Whether scores `[n, classes]` differ between the classes by rounding errors alone."""
    deviation = (scores - scores.mean(dim=1, keepdim=True)).square().mean().sqrt()
    return bool(deviation <= ROUNDING * scores.abs().max().clamp(min=1))


def fitted_scale(
    scores: Tensor, y: Tensor, patients: int, expected: float | None = None, weights: Tensor | None = None
) -> float:
    """The factor on held-out scores that gives the likeliest labels (Guo et al., 2017).

    As in Platt's scaling, labels are softened by the count of patients, so that a few right answers do not lead to
    certainty. `expected` is the factor to stay near where the patients say little.
    """
    if tied(scores):
        return expected or 1.0
    scores = scores.double()
    y = y.double()
    scores = scores - scores.mean(dim=1, keepdim=True)
    centre = -scores.square().mean().log() / 2
    logs = centre + torch.linspace(-4, 4, 161, dtype=torch.float64)
    weights = balancing(y) if weights is None else weights
    softened = y.lerp(torch.full_like(y, 1 / y.shape[1]), 0.5 / (patients + 1)) * weights[:, None]
    softened *= patients / len(y)
    masses = softened.sum(dim=1)
    aligned = (softened * scores).sum()

    def cost(index: int) -> float:
        log = logs[index]
        prior = (log - centre) ** 2 / 20 if expected is None else ((log - np.log(expected)) / _DOUBT) ** 2 / 2
        return (masses @ (scores * log.exp()).logsumexp(dim=1) - aligned * log.exp() + prior).item()

    # Each trial is a pass over all scores. The cost falls and then rises, so bisection finds where it turns.
    return logs[bisect_left(range(len(logs) - 1), True, key=lambda at: cost(at + 1) >= cost(at))].exp().item()


def estimated_prevalence(probabilities: Tensor) -> Tensor:
    """The prevalences that best explain probabilities `[n, classes]` made for equal ones (Saerens et al., 2002).

    One imagined input of each class keeps every proportion above 0.
    """
    count, classes = probabilities.shape
    proportions = probabilities.new_full((classes,), 1 / classes)
    for _ in range(200):
        weighted = probabilities * proportions
        proportions = ((weighted / weighted.sum(dim=1, keepdim=True)).sum(dim=0) + 1) / (count + classes)
    return proportions
