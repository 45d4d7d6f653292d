"""Probabilities and prediction sets, from scores that were held out by patient."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metamed.targets import Classes
from tasksets.errors import InputError

_DOUBT = 1.2  # How far, in log units, a task's best scale may lie from the expected one. Tasks differ widely.


def fitted_scale(scores: Tensor, y: Tensor, patients: int, expected: float | None = None) -> float:
    """The factor on held-out scores that gives the likeliest labels (Guo et al., 2017).

    As in Platt's scaling, labels are softened by the count of patients, so that a few right answers do not lead to
    certainty. `expected` is the factor to stay near where the patients say little.
    """
    scores, y = scores.double(), y.double()
    scores = scores - scores.mean(dim=1, keepdim=True)
    centre = 1 / max(scores.square().mean().sqrt().item(), 1e-12)
    logs = np.log(centre) + torch.linspace(-4, 4, 161, dtype=torch.float64)
    weights = Classes.weights(y)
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
    chances: For each held-out example, the probability that its true class got.
    weights: Its weight. They sum to the number of held-out patients, and are equal between classes.
    tested: For each class, whether any of its patients was held out.
    """

    scale: Tensor
    chances: Tensor
    weights: Tensor
    tested: Tensor

    @classmethod
    def of(cls, scores: Tensor, y: Tensor, units: np.ndarray, expected: float | None) -> "Calibration":
        """From held-out scores and their labels, `[n, classes]` each; `n` may be 0."""
        tested = y.any(dim=0)
        if not len(y):
            return cls(torch.tensor(expected or 1.0), torch.empty(0), torch.empty(0), tested)
        _, place, rows = np.unique(units, return_inverse=True, return_counts=True)
        # Scores of some classes alone would bend the scale towards being right about those.
        scale = fitted_scale(scores, y, len(rows), expected) if tested.float().mean() > 0.5 else expected or 1.0
        shares = y / torch.from_numpy(rows[place])[:, None]
        weights = (shares / shares.sum(dim=0).clamp(min=1e-12)).sum(dim=1)
        chances = ((scale * scores).softmax(dim=1) * y).sum(dim=1)
        return cls(torch.tensor(scale), chances, weights * len(rows) / weights.sum(), tested)

    def sets(self, chances: Tensor, coverage: float) -> Tensor:
        """Which classes to keep for each input, `[n, classes]` (Sadinle et al., 2019; cross-conformal, Vovk, 2015)."""
        if not 0 < coverage < 1:
            raise InputError(f"coverage={coverage} must lie between 0 and 1, such as 0.9.")
        order = self.chances.argsort()
        ranks = self.weights[order].double().cumsum(dim=0).numpy()
        allowed = (1 - coverage) * (self.weights.sum().item() + 1)  # How many held-out patients may fall outside.
        least = np.interp(allowed, ranks, self.chances[order].numpy()) if allowed >= 1 - 1e-6 else 0
        return (chances >= least) | ~self.tested | (chances == chances.amax(dim=1, keepdim=True))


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
