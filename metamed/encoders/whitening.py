"""Learning from common diseases which variation does not matter."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.modules import Fitted, seeded

# The length of a frozen encoder's vectors. At it, distances and gradient steps give scores of a useful size.
LENGTH = 6.0


class Whitening(Fitted):
    """Centres each part of a vector and scales it to unit length, damps the directions in which the training classes
    vary within themselves, and weighs the parts. Until it is fitted, nothing is centred or damped.

    A direction that holds a share `s` of the within-class variance is scaled by `(1 + s / shrinkage) ** -0.5`. The
    parts' weights are meta-learned.

    Args:
        parts: The length of each part.
        shrinkage: The share of the variance at which a direction's own is halved.
        rank: How many of the strongest directions are kept. The others are barely damped anyway.
    """

    mean: Tensor
    directions: Tensor
    shares: Tensor

    def __init__(self, parts: Sequence[int], shrinkage: float, rank: int = 256) -> None:
        super().__init__("mean", "directions", "shares")
        self.parts, self.shrinkage, self.rank = list(parts), shrinkage, rank
        self.log_weights = nn.Parameter(torch.zeros(len(parts)))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self.mean = features.mean(dim=0)
        residuals = self.unit_parts(features)
        counts = labels.bincount().clamp(min=1)
        means = residuals.new_zeros(len(counts), residuals.shape[1]).index_add(0, labels, residuals) / counts[:, None]
        residuals = residuals - means[labels]
        with seeded(0):
            _, spread, directions = torch.svd_lowrank(residuals, q=min(self.rank + 32, *residuals.shape))
        # Of a handful of rows, all directions together would give the rows away; half of them do not.
        rank = min(self.rank, (len(features) - len(counts)) // 2)
        self.directions = directions[:, : max(rank, 0)].contiguous()
        self.shares = spread[: max(rank, 0)] ** 2 / residuals.square().sum().clamp(min=1e-12)

    def unit_parts(self, features: Tensor, centred: bool = True) -> Tensor:
        if centred and self.mean.numel():
            features = features - self.mean
        parts = [functional.normalize(part, dim=1) for part in features.split(self.parts, dim=1)]
        return torch.cat(parts, dim=1) / math.sqrt(len(parts))

    def forward(self, features: Tensor) -> Tensor:
        vectors = self.unit_parts(features)
        if self.shares.numel():
            removed = 1 - (1 + self.shares / self.shrinkage).rsqrt()
            vectors = vectors - (vectors @ self.directions * removed) @ self.directions.T
        weights = [weight.expand(size) for weight, size in zip(self.log_weights.exp(), self.parts, strict=True)]
        return LENGTH * functional.normalize(vectors * torch.cat(weights), dim=1)
