"""How much each example and each class counts."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from tasksets.common.errors import InputError, unknown


def balancing(y: Tensor) -> Tensor:
    """Weights `[n]` with a mean of 1, such that every class that occurs in `y [n, classes]` weighs the same."""
    totals = y.sum(dim=0)
    weights = y @ (1 / totals.to_dense().clamp(min=1e-12)) if y.is_sparse else (y / totals.clamp(min=1e-12)).sum(dim=1)
    return weights / weights.mean()


def check_prevalences(given: Mapping[str, float], outputs: Sequence[str]) -> None:
    for name in set(given) - set(outputs):
        raise unknown("class", name, outputs)
    if not all(0 < share < 1 for share in given.values()):
        raise InputError(f"The prevalences {dict(given)} must each lie between 0 and 1.")


def shares_of(given: Mapping[str, float], classes: Sequence[str]) -> dict[str, float]:
    """A prevalence for every class. Those not `given` divide what is left equally."""
    check_prevalences(given, classes)
    rest, left = len(classes) - len(given), 1 - sum(given.values())
    if left <= 0 if rest else abs(left) > 0.02:
        raise InputError(f"The prevalences {dict(given)} must sum to 1 over all classes.")
    total = 1 if rest else 1 - left
    return {name: given[name] / total if name in given else left / rest for name in classes}
