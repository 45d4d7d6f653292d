"""A target owns what depends on the type of label: its encoding, loss, link and metrics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional


class Classes:
    """One class a sample."""

    @staticmethod
    def encode(labels: Sequence[str] | pd.Series, classes: Sequence[str]) -> Tensor:
        """One-hot `[n, classes]`."""
        return functional.one_hot(torch.tensor(pd.Index(classes).get_indexer(list(labels))), len(classes)).float()

    @staticmethod
    def weights(y: Tensor) -> Tensor:
        """`[n]`, with a mean of 1, such that every class that occurs weighs the same."""
        weights = (y / y.sum(dim=0).clamp(min=1e-12)).sum(dim=1)
        return weights / weights.mean()

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Class-balanced cross-entropy."""
        return -(self.weights(y) * (y * scores.log_softmax(dim=1)).sum(dim=1)).mean()

    @staticmethod
    def link(scores: Tensor) -> Tensor:
        return scores.softmax(dim=1)

    def accuracy(self, scores: Tensor, y: Tensor) -> Tensor:
        """Balanced accuracy, from 0 to 1."""
        return (self.weights(y) * (scores.argmax(dim=1) == y.argmax(dim=1))).mean()

    @staticmethod
    def placements(chances: NDArray[np.float64], truth: NDArray[np.intp]) -> NDArray[np.float64]:
        """Each sample's part in the AUROC of each class against the rest, `[n, classes]` (DeLong et al., 1988).

        It is the share of the other side that the sample is rightly ranked against. NaN where a side is empty.
        """
        parts = np.full(chances.shape, np.nan)
        for column, values in enumerate(chances.T):
            own = truth == column
            if own.any() and not own.all():
                parts[own, column] = _share_below(values[own], values[~own])
                parts[~own, column] = 1 - _share_below(values[~own], values[own])
        return parts


def _share_below(values: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(others))
