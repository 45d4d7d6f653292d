"""Formulas on tensors that several learners share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from tasksets.common.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def full_precision(function: F) -> F:
    """Run it in float32 under `torch.autocast`, for solves and for differences of large sums."""

    @wraps(function)
    def run(first: Tensor, *rest: Any, **options: Any) -> Any:
        if not torch.is_autocast_enabled(first.device.type):
            return function(first, *rest, **options)
        with torch.autocast(first.device.type, enabled=False):
            return function(*map(_widened, (first, *rest)), **options)

    return cast(F, run)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16) else value


def soft_labels(labels: Tensor, count: int) -> Tensor:
    """Integer labels `[..., n]` as one-hot floats `[..., n, ways]`. Soft labels are returned as they are.

    `count` is the length that the labels' first axis must have.
    """
    is_soft = labels.is_floating_point()
    if labels.ndim - is_soft not in (1, 2) or len(labels) != count:
        raise InputError(
            f"The labels are {labels.dtype} of the shape {list(labels.shape)}, for {count} inputs. Give integers [n], "
            "or floats [n, ways]."
        )
    if is_soft:
        return labels
    one_hot = labels[..., None] == torch.arange(int(labels.max()) + 1, device=labels.device)
    if not (one_hot.any(dim=-2).all() & one_hot.any(dim=-1).all()):
        raise InputError("Each task's labels must run from 0 with no gap. Renumber them with torch.unique.")
    return one_hot.float()


def class_means(features: Tensor, y: Tensor) -> Tensor:
    """`[n, d]` and `[n, classes]` to `[classes, d]`."""
    if y.is_sparse:
        return y.T @ features / y.sum(dim=0).to_dense()[:, None]
    return (y / y.sum(dim=0)).T @ features


@full_precision
def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """`[n, d]` and `[m, d]` to `[n, m]`. Unlike `torch.cdist`, it has a gradient at distance 0."""
    return first.square().sum(dim=1, keepdim=True) - 2 * first @ second.T + second.square().sum(dim=1)


@full_precision
def cosines(first: Tensor, second: Tensor) -> Tensor:
    """`[n, d]` and `[m, d]` to `[n, m]`."""
    return unit(first) @ unit(second).T


def unit(vectors: Tensor) -> Tensor:
    """Scaled to length 1 along the last axis; smooth at 0, which stays 0."""
    return vectors * (vectors.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()


@full_precision
def attend_to_classes(similarities: Tensor, y: Tensor) -> Tensor:
    """The log of the mean attention that each class's examples get: `[queries, n]` and `[n, classes]` to
    `[queries, classes]`, up to a constant a query. The mean, not the sum, keeps a large class from winning by size.
    """
    attention = (similarities - similarities.amax(dim=1, keepdim=True)).clamp(min=-60).exp()
    return (attention @ (y / y.sum(dim=0))).log()


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """`torch.linalg.solve` for a matrix that cannot be singular, without waiting for a GPU to confirm that."""
    return torch.linalg.solve_ex(matrix, right).result


@full_precision
def ridge(
    features: Tensor, targets: Tensor, weights: Tensor, penalty: Tensor | float, overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    """Weighted ridge regression with a free intercept: `(coefficients [d, outputs], intercepts [outputs])`.

    The penalty is relative to the features' total variance, so that one value suits encoders of any scale.
    `overwrite` spares a copy of the features, and leaves them changed. The targets may be sparse.
    """
    shares, roots = weights / weights.sum(), weights.sqrt()[:, None]
    centre, mean_target = shares @ features, targets.T @ shares if targets.is_sparse else shares @ targets
    x = features.sub_(centre).mul_(roots) if overwrite else (features - centre) * roots
    dual = len(x) < x.shape[1]
    gram = x @ x.T if dual else x.T @ x
    scaled = penalty * (gram.diagonal().sum() / weights.sum() + 1e-8)
    gram = gram.diagonal_scatter(gram.diagonal() + scaled)
    if targets.is_sparse and not dual:  # The features are centred, so the targets need not be.
        coefficients = solve(gram, (targets.T @ (x * roots)).T)
    else:
        y = ((targets.to_dense() if targets.is_sparse else targets) - mean_target) * roots
        coefficients = x.T @ solve(gram, y) if dual else solve(gram, x.T @ y)
    return coefficients, mean_target - centre @ coefficients


@full_precision
def left_out_scores(features: Tensor, targets: Tensor, penalty: float = 0.5) -> Tensor:
    """What ridge regression on all other rows predicts for each, `[n, outputs]`, in closed form. The intercept is
    nearly free, and the penalty is relative to the features' total variance."""
    centred = features - features.mean(dim=0)
    gram = centred @ centred.T
    gram = gram / (gram.diagonal().mean() + 1e-8)
    inverse = torch.linalg.inv_ex(gram + 30 + penalty * torch.eye(len(gram), device=gram.device)).inverse
    return targets - inverse @ targets / inverse.diagonal()[:, None]


def principal_directions(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """About the `count` largest singular values of `[n, d]`, and their directions `[d, count]` (Halko et al., 2011).

    Unlike `torch.svd_lowrank`, it leaves the global random generator alone, and so always gives the same answer.
    """
    start = torch.randn(len(rows), min(count, *rows.shape), generator=torch.Generator().manual_seed(0)).to(rows)
    basis = torch.linalg.qr(rows.T @ start).Q
    for _ in range(2):
        basis = torch.linalg.qr(rows.T @ torch.linalg.qr(rows @ basis).Q).Q
    _, values, rotation = torch.linalg.svd(rows @ basis, full_matrices=False)
    return values, basis @ rotation.T
