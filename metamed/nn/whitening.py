"""Whitening within classes, which learns from common diseases what variation does not matter."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from metamed.nn.fitted import Fitted
from metamed.nn.functional import principal_directions
from metamed.nn.inner.stacking import stackable
from tasksets.common.errors import InputError

# The length of a frozen encoder's vectors. At it, distances and gradient steps give scores of a useful size.
LENGTH = 6.0
_ROWS_AT_A_TIME = 256
_FEWEST_FOR_A_MEAN, _MOST_STRETCHED = 10, 32


@stackable
class Whitening(Fitted):
    """Centres each part of a vector and scales it to unit length, damps the directions in which the training classes
    vary within themselves, and weighs the parts. Until it is fitted, nothing is centred or damped.

    A direction that holds a proportion `s` of the within-class variance is scaled by `(1 + s / shrinkage) ** -0.5`. The
    parts' weights are meta-learned.

    Args:
        parts: The length of each part.
        shrinkage: The proportion of the variance at which a direction's own is halved.
        rank: How many of the strongest directions are kept. The others are barely damped anyway.
        stretch: Also lengthen the directions in which the training classes' means differ, by the parameter of that
            name. It starts frozen at 0, since on those same classes any stretch looks good.
    """

    mean: Tensor
    directions: Tensor
    shares: Tensor
    between: Tensor

    def __init__(self, parts: Sequence[int], shrinkage: float, rank: int = 256, stretch: bool = False) -> None:
        super().__init__("mean", "directions", "shares", *["between"] * stretch)
        if not shrinkage > 0:
            raise InputError(f"shrinkage must be above 0, and is {shrinkage}. A large one damps nothing.")
        self.stretches = stretch
        if stretch:
            self.stretch = nn.Parameter(torch.zeros(()), requires_grad=False)
        self.parts, self.shrinkage, self.rank = list(parts), shrinkage, rank
        self.log_weights = nn.Parameter(torch.zeros(len(parts)))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Estimate the mean and the directions from `features [n, d]` and their class numbers `[n]`."""
        self.mean = features.mean(dim=0)
        # The features may be much of the memory, so they are copied once and the copy is changed in blocks.
        blocks = [slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(features), _ROWS_AT_A_TIME)]
        residuals = torch.empty_like(features)
        for rows in blocks:
            residuals[rows] = self.unit_parts(features[rows])
        counts = labels.bincount().clamp(min=1)
        means = residuals.new_zeros(len(counts), residuals.shape[1]).index_add_(0, labels, residuals)
        means /= counts[:, None]
        for rows in blocks:
            residuals[rows] -= means[labels[rows]]
        singular_values, directions = principal_directions(residuals, self.rank + 32)
        # Of a handful of rows, all directions together would give the rows away; half of them do not.
        rank = max(min(self.rank, (len(features) - len(counts)) // 2), 0)
        self.directions = directions[:, :rank].contiguous()
        self.shares = singular_values[:rank] ** 2 / residuals.norm(dim=1).square().sum().clamp(min=1e-12)
        if self.stretches:
            means = self._damped(means[counts >= _FEWEST_FOR_A_MEAN])
            found = torch.linalg.svd(means - means.mean(dim=0), full_matrices=False).Vh if len(means) > 2 else means[:0]
            self.between = found[: min(len(means) - 1, _MOST_STRETCHED)].T.contiguous()

    def _damped(self, vectors: Tensor) -> Tensor:
        removed = 1 - (1 + self.shares / self.shrinkage).rsqrt()
        return torch.addmm(vectors, vectors @ self.directions * removed, self.directions.T, alpha=-1)

    def centred_parts(self, features: Tensor) -> Tensor:
        """Each part less the mean of its own numbers."""
        return _joined([run - run.mean(dim=2, keepdim=True) for run in self._runs(features)])

    def unit_parts(self, features: Tensor, centred: bool = True) -> Tensor:
        """Vectors of length 1 whose parts have equal lengths, if `centred` after taking off the fitted mean."""
        if centred and self.mean.numel():
            features = features - self.mean
        runs = self._runs(features)
        return _scaled(runs, 1 / (math.sqrt(len(self.parts)) * _lengths(runs).clamp(min=1e-12)))

    def forward(self, features: Tensor) -> Tensor:
        vectors = self.unit_parts(features)
        if self.shares.numel():
            vectors = self._damped(vectors)
        if self.stretches and self.between.numel():
            vectors = torch.addmm(vectors, vectors @ self.between * self.stretch, self.between.T)
        # The whole length follows from the parts', so the weights and their gradient touch each number once.
        runs, weights = self._runs(vectors), self.log_weights.exp()
        squared = (_lengths(runs) * weights).square().sum(dim=1, keepdim=True).clamp(min=1e-12)
        return _scaled(runs, LENGTH * weights * squared.rsqrt())

    def _runs(self, vectors: Tensor) -> list[Tensor]:
        """Views `[n, parts, width]` of neighbouring parts of one width, which one operation can then cover."""
        shapes = [(len(list(run)), width) for width, run in groupby(self.parts)]
        pieces = vectors.split([count * width for count, width in shapes], dim=1)
        return [piece.unflatten(1, shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _lengths(runs: list[Tensor]) -> Tensor:
    """Of each part, `[n, parts]`."""
    return torch.cat([run.norm(dim=2) for run in runs], dim=1)


def _scaled(runs: list[Tensor], factors: Tensor) -> Tensor:
    """The parts, each times its own of `factors [n, parts]`, as `[n, d]`."""
    shares = factors.split([run.shape[1] for run in runs], dim=1)
    return _joined([run * share[..., None] for run, share in zip(runs, shares, strict=True)])


def _joined(runs: list[Tensor]) -> Tensor:
    return torch.cat([run.flatten(1) for run in runs], dim=1) if len(runs) > 1 else runs[0].flatten(1)
