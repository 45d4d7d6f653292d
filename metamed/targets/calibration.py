"""What turns scores into probabilities, prediction sets and intervals, from scores that were held out by patient."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metamed.targets.weights import balancing
from tasksets.common.errors import InputError

_DOUBT = 1.2  # How far, in log units, a task's best scale may lie from the expected one. Tasks differ widely.
ROUNDING = 1e-4  # Scores that differ by less than this share of their size, or of 1, are tied.


class HeldOut(NamedTuple):
    """Support examples, each scored by a predictor that was adapted without its patient. There may be none.

    Attributes:
        rows: Their places in the support set, of `total` examples.
        scores, y: `[n, outputs]` each.
        units: A number for each, shared by a patient's.
        testable: Where the rows are only a sample of those that can be held out, which outputs all of those have.
    """

    rows: np.ndarray
    total: int
    scores: Tensor
    y: Tensor
    units: np.ndarray
    testable: Tensor | None = None


@dataclass(frozen=True)
class Calibration:
    """The map from scores to logits, and the held-out results from which sets and intervals follow.

    Attributes:
        scale: The factor from scores to logits.
        shift: For each finding, the score at which it is as likely there as not.
        smoothing: The share of the probability that is spread evenly, where nothing could test the scale.
        conformity: For each held-out example, the probability that its true class got; for a number, minus its error.
        weights: Its weight. They sum to the number of held-out patients, and are equal between classes.
        tested: For each class, whether any of its patients was held out.
        shapes, plan: For masks: each organ's `Shape.packed`, and the fields of a `Plan`.
    """

    scale: Tensor = field(default_factory=lambda: torch.ones(()))
    shift: Tensor = field(default_factory=lambda: torch.zeros(()))
    smoothing: Tensor = field(default_factory=lambda: torch.zeros(()))
    conformity: Tensor = field(default_factory=lambda: torch.empty(0))
    weights: Tensor = field(default_factory=lambda: torch.empty(0))
    tested: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.bool))
    shapes: Tensor = field(default_factory=lambda: torch.empty(0))
    plan: Mapping[str, float] = field(default_factory=dict)

    def logits(self, scores: Tensor) -> Tensor:
        """Calibrated logits `[n, outputs]`, for outputs that are equally common."""
        logits = self.scale * (scores.double() - self.shift)
        if not self.smoothing:
            return logits
        return ((1 - self.smoothing) * logits.softmax(dim=1) + self.smoothing / scores.shape[1]).log()

    def threshold(self, coverage: float) -> float:
        """The conformity that this share of new patients will reach; minus infinity with too few to tell."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage={coverage} must lie between 0 and 1, such as 0.9.")
        order = self.conformity.argsort()
        ranks = self.weights[order].double().cumsum(dim=0).numpy()
        allowed = (1 - coverage) * (self.weights.sum().item() + 1)  # How many held-out patients may fall outside.
        if allowed < 1 - 1e-6 or not len(ranks):
            return -np.inf
        return float(np.interp(allowed, ranks, self.conformity[order].numpy()))


def tied(scores: Tensor) -> bool:
    """Whether scores `[n, classes]` differ between the classes by rounding errors alone."""
    spread = (scores - scores.mean(dim=1, keepdim=True)).square().mean().sqrt()
    return bool(spread <= ROUNDING * scores.abs().max().clamp(min=1))


def fitted_scale(
    scores: Tensor, y: Tensor, patients: int, expected: float | None = None, weights: Tensor | None = None
) -> float:
    """The factor on held-out scores that gives the likeliest labels (Guo et al., 2017).

    As in Platt's scaling, labels are softened by the count of patients, so that a few right answers do not lead to
    certainty. `expected` is the factor to stay near where the patients say little.
    """
    if tied(scores):
        return expected or 1.0
    scores, y = scores.double(), y.double()
    scores = scores - scores.mean(dim=1, keepdim=True)
    centre = 1 / scores.square().mean().sqrt().item()
    logs = np.log(centre) + torch.linspace(-4, 4, 161, dtype=torch.float64)
    weights = balancing(y) if weights is None else weights
    softened = torch.lerp(y, torch.full_like(y, 1 / y.shape[1]), 0.5 / (patients + 1)) * weights[:, None]
    masses, aligned = softened.sum(dim=1) * patients / len(y), (softened * scores).sum() * patients / len(y)

    @cache
    def cost(place: int) -> float:
        log = logs[place]
        prior = (log - np.log(centre)) ** 2 / 20 if expected is None else ((log - np.log(expected)) / _DOUBT) ** 2 / 2
        return (masses @ (scores * log.exp()).logsumexp(dim=1) - aligned * log.exp() + prior).item()

    # Each trial is a pass over all scores. The cost falls and then rises, so bisection finds where it turns.
    return logs[bisect_left(range(len(logs) - 1), True, key=lambda at: cost(at + 1) >= cost(at))].exp().item()


def estimated_prevalence(probabilities: Tensor) -> Tensor:
    """The class shares that best explain probabilities `[n, classes]` made for equal shares (Saerens et al., 2002).

    One imagined input of each class keeps every share above 0.
    """
    count, classes = probabilities.shape
    shares = probabilities.new_full((classes,), 1 / classes)
    for _ in range(200):
        weighted = probabilities * shares
        shares = ((weighted / weighted.sum(dim=1, keepdim=True)).sum(dim=0) + 1) / (count + classes)
    return shares
