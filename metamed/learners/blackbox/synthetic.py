"""Synthetic classification tasks on vectors, as a prior to meta-train on (after TabPFN; Hollmann et al., 2023)."""

import torch
from torch import Tensor
from torch.nn import functional

_WIDTH, _SHARED, _BLOCKS = 192, 6, 16


def synthetic_tasks(count: int, ways: int, rows: int) -> tuple[Tensor, Tensor]:
    """Vectors `[count, rows, width]` and one-hot labels `[count, rows, ways]`. The classes take turns, row by row.

    Tasks differ in how far apart their classes are, and in how much they have of what real vectors have: an offset
    that all classes share; a few directions in which both the classes and their cases vary most; classes of two
    subtypes; classes and cases that are noisier than others; and blocks of features that say more than others.
    """

    def share(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1)

    def normal(number: int, width: int = _WIDTH) -> Tensor:
        return torch.randn(count, number, width) / width**0.5

    labels, subtypes = torch.arange(rows) % ways, torch.randint(2, (rows,))
    relevance = (share(0, 0.6) * torch.randn(count, 1, _BLOCKS)).exp().repeat_interleave(_WIDTH // _BLOCKS, dim=2)
    means = normal(ways)[:, labels] + share(0, 0.8) * normal(2 * ways)[:, 2 * labels + subtypes]
    along = share(0, 0.45) * normal(ways, _SHARED)[:, labels] + share(0.1, 0.6) * normal(rows, _SHARED)
    spread = (share(0, 0.2) * (torch.randn(count, ways, 1)[:, labels] + torch.randn(count, rows, 1))).exp()
    vectors = share(0.15, 0.45) * functional.normalize(relevance, dim=2) * _WIDTH**0.5 * means
    vectors = vectors + along @ normal(_SHARED) + spread * normal(rows) + 3 * share(0, 1) ** 2 * normal(1)
    return vectors, functional.one_hot(labels, ways).float().expand(count, -1, -1)
