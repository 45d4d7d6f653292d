"""Probabilities, prediction sets and intervals, from scores that were held out by patient."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metamed.targets.classes import balancing
from metamed.targets.findings import borders
from tasksets.common.errors import InputError

_ENOUGH = 19  # Held-out patients, for a 95% interval.
_DOUBT = 1.2  # How far, in log units, a task's best scale may lie from the expected one. Tasks differ widely.


def fitted_scale(
    scores: Tensor, y: Tensor, patients: int, expected: float | None = None, weights: Tensor | None = None
) -> float:
    """The factor on held-out scores that gives the likeliest labels (Guo et al., 2017).

    As in Platt's scaling, labels are softened by the count of patients, so that a few right answers do not lead to
    certainty. `expected` is the factor to stay near where the patients say little.
    """
    scores, y = scores.double(), y.double()
    scores = scores - scores.mean(dim=1, keepdim=True)
    centre = 1 / max(scores.square().mean().sqrt().item(), 1e-12)
    logs = np.log(centre) + torch.linspace(-4, 4, 161, dtype=torch.float64)
    weights = balancing(y) if weights is None else weights
    softened = torch.lerp(y, torch.full_like(y, 1 / y.shape[1]), 0.5 / (patients + 1)) * weights[:, None]
    costs = (
        torch.stack([-(softened * (scores * log.exp()).log_softmax(dim=1)).sum() for log in logs]) * patients / len(y)
    )
    costs += (logs - np.log(centre)) ** 2 / 20 if expected is None else ((logs - np.log(expected)) / _DOUBT) ** 2 / 2
    return logs[costs.argmin()].exp().item()


@dataclass(frozen=True)
class Calibration:
    """Attributes:
    scale: The factor from scores to logits.
    chances: For each held-out example, the probability that its true class got; for a number, minus its error.
    weights: Its weight. They sum to the number of held-out patients, and are equal between classes.
    tested: For each class, whether any of its patients was held out.
    shift: For each finding, the score at which it is as likely there as not.
    """

    scale: Tensor
    chances: Tensor
    weights: Tensor
    tested: Tensor
    shift: Tensor = field(default_factory=lambda: torch.zeros(()))

    @classmethod
    def of(cls, scores: Tensor, y: Tensor, units: np.ndarray, expected: float | None, in_loss: Tensor) -> "Calibration":
        """From held-out scores and labels, `[n, classes]` each, and the examples' weights in the loss; `n` may be 0."""
        tested = y.any(dim=0)
        if not len(y):
            return cls(torch.tensor(expected or 1.0), torch.empty(0), torch.empty(0), tested)
        _, place, rows = np.unique(units, return_inverse=True, return_counts=True)
        # Scores of some classes alone would bend the scale towards being right about those.
        most_tested = tested.float().mean() > 0.5
        scale = fitted_scale(scores, y, len(rows), expected, in_loss) if most_tested else expected or 1.0
        shares = y / torch.from_numpy(rows[place])[:, None]
        weights = (shares / shares.sum(dim=0).clamp(min=1e-12)).sum(dim=1)
        chances = ((scale * scores).softmax(dim=1) * y).sum(dim=1)
        return cls(torch.tensor(scale), chances, weights * len(rows) / weights.sum(), tested)

    @classmethod
    def of_findings(cls, scores: Tensor, y: Tensor, units: np.ndarray, own: Tensor) -> "Calibration":
        """A border for each finding, and one temperature for all. `own` is the support set's share in each."""
        shift, spread = borders(scores, y) if len(y) else (0, 1)
        shift, spread = own * shift, spread**own
        scores = (scores - shift) / spread
        sides = torch.cat([1 - y, y], dim=1)
        shares = (sides / sides.sum(dim=0).clamp(min=1) * (y.any(dim=0) & ~y.all(dim=0)).repeat(2)).unflatten(
            1, (2, -1)
        )
        pairs = torch.stack([torch.zeros_like(scores), scores], dim=2).flatten(0, 1)
        weights, scale = shares.sum(dim=1).flatten(), 1.0
        if weights.any():
            truth = torch.stack([1 - y, y], dim=2).flatten(0, 1)
            scale = fitted_scale(pairs, truth, len(set(units)), 1.5, weights / weights.mean())
        return cls(scale / spread, torch.empty(0), torch.empty(0), y.any(dim=0), shift)

    @classmethod
    def of_errors(cls, errors: Tensor, units: np.ndarray, shots: int, by_shots: list[dict[str, Any]]) -> "Calibration":
        """From held-out errors `[n]`, or from validation's with no more shots, if those are of more patients."""
        _, place, rows = np.unique(units, return_inverse=True, return_counts=True)
        weights = torch.from_numpy(1 / rows[place])
        validated = max((each for each in by_shots if each["shots"] <= shots), key=itemgetter("shots"), default=None)
        if validated and len(rows) < min(validated["patients"], _ENOUGH):
            errors = torch.tensor(validated["quantiles"])
            weights = torch.full_like(errors, validated["patients"] / len(errors), dtype=torch.float64)
        if len(errors) > 1:
            # A new patient may be as far off in all records as the worst one here is (Lee et al., 2023).
            others = weights.index_fill(0, errors.argmax(), 0)
            weights = (others * (weights.sum() - 1) / others.sum()).index_fill(0, errors.argmax(), 1)
        return cls(torch.tensor(1.0), -errors, weights, torch.ones(1, dtype=torch.bool))

    def sets(self, chances: Tensor, coverage: float) -> Tensor:
        """Which classes to keep for each input, `[n, classes]` (Sadinle et al., 2019; cross-conformal, Vovk, 2015)."""
        return (chances >= self.least(coverage)) | ~self.tested | (chances == chances.amax(dim=1, keepdim=True))

    def least(self, coverage: float) -> float:
        """The value of `chances` that this share of new patients will reach; minus infinity with too few to tell."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage={coverage} must lie between 0 and 1, such as 0.9.")
        order = self.chances.argsort()
        ranks = self.weights[order].double().cumsum(dim=0).numpy()
        allowed = (1 - coverage) * (self.weights.sum().item() + 1)  # How many held-out patients may fall outside.
        return (
            float(np.interp(allowed, ranks, self.chances[order].numpy()))
            if allowed >= 1 - 1e-6 and len(ranks)
            else -np.inf
        )


def estimated_prevalence(chances: Tensor) -> Tensor:
    """The class shares that best explain probabilities `[n, classes]` made for equal shares (Saerens et al., 2002).

    One imagined input of each class keeps every share above 0.
    """
    count, classes = chances.shape
    shares = chances.new_full((classes,), 1 / classes)
    for _ in range(200):
        weighted = chances * shares
        shares = ((weighted / weighted.sum(dim=1, keepdim=True)).sum(dim=0) + 1) / (count + classes)
    return shares
