"""Small formulas that several learners share."""

import torch
from torch import Tensor


def class_means(features: Tensor, y: Tensor) -> Tensor:
    """`[n, d]` and `[n, classes]` to `[classes, d]`."""
    return (y / y.sum(dim=0)).T @ features


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """`[n, d]` and `[m, d]` to `[n, m]`. Unlike `torch.cdist`, it has a gradient at distance 0."""
    return first.square().sum(dim=1, keepdim=True) - 2 * first @ second.T + second.square().sum(dim=1)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """`[n, d]` and `[m, d]` to `[n, m]`."""
    return unit(first) @ unit(second).T


def unit(vectors: Tensor) -> Tensor:
    """Scaled to length 1 along the last axis; smooth at 0, which stays 0."""
    return vectors * (vectors.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()


def attend_to_classes(similarities: Tensor, y: Tensor) -> Tensor:
    """The log of the mean attention that each class's examples get: `[queries, n]` and `[n, classes]` to
    `[queries, classes]`, up to a constant a query. The mean, not the sum, keeps a large class from winning by size.
    """
    attention = (similarities - similarities.amax(dim=1, keepdim=True)).clamp(min=-60).exp()
    return (attention @ (y / y.sum(dim=0))).log()


def ridge(
    features: Tensor, targets: Tensor, weights: Tensor, penalty: Tensor | float, overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    """Weighted ridge regression with a free intercept: `(coefficients [d, outputs], intercepts [outputs])`.

    The penalty is relative to the features' total variance, so that one value suits encoders of any scale.
    `overwrite` spares a copy of the features, and leaves them changed.
    """
    shares, roots = weights / weights.sum(), weights.sqrt()[:, None]
    centre, mean_target = shares @ features, shares @ targets
    x = features.sub_(centre).mul_(roots) if overwrite else (features - centre) * roots
    y = (targets - mean_target) * roots
    dual = len(x) < x.shape[1]
    gram = x @ x.T if dual else x.T @ x
    scaled = penalty * (gram.diagonal().sum() / weights.sum() + 1e-8)
    gram = gram.diagonal_scatter(gram.diagonal() + scaled)
    coefficients = x.T @ torch.linalg.solve(gram, y) if dual else torch.linalg.solve(gram, x.T @ y)
    return coefficients, mean_target - centre @ coefficients
