"""How much each example counts."""

from torch import Tensor


def balancing(y: Tensor) -> Tensor:
    """Weights `[n]` with a mean of 1, such that every class that occurs in `y [n, classes]` weighs the same."""
    totals = y.sum(dim=0)
    weights = y @ (1 / totals.to_dense().clamp(min=1e-12)) if y.is_sparse else (y / totals.clamp(min=1e-12)).sum(dim=1)
    return weights / weights.mean()
