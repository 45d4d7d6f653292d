"""Learning from a few positives and a pool, with no confirmed negatives."""

import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.nn.functional import unit
from metamed.scorers.pool.propagation import propagation
from metamed.scorers.pool.steps import embedded, joined, room, shared_out
from tasksets.common.errors import InputError, counted
from tasksets.episode import Samples

_FEWEST = 10
_SHORTLIST = 300
_AMOUNT = 4.0  # How many examples' worth of their neighbours join the positives.
# Quantiles of the pool's likeness to the positives: where it is surely negative, the least that a typical positive
# is taken to have, and what it is taken to have where a single example cannot tell.
_NEGATIVE = 0.4
_LEAST_POSITIVE = 0.7
_POSITIVE = 0.92


def with_negatives(learner: Learner, support: Samples) -> Samples:
    """The examples to adapt to where the second of `y`'s two columns is empty: the pool has to supply that class.

    To call the whole pool negative would teach that whatever is not one of the very examples is negative. Instead a
    row is positive to the degree that it resembles the positives, on a scale that ends where they resemble each other
    (after Elkan and Noto, 2008). At least half of the pool is assumed to be negative.
    """
    vectors = unit(embedded(learner, support))
    count = len(support.y)
    if (size := len(vectors) - count) < _FEWEST:
        raise InputError(
            f"With examples of one class, the negatives come from the unlabelled inputs, and {counted(size, 'input')} "
            f"cannot supply them. Give at least {_FEWEST}, or add examples of another class."
        )
    likeness = _likeness(vectors, support.y[:, :1])
    own, pool = likeness.split([count, size])
    low, least, high = pool.quantile(pool.new_tensor([_NEGATIVE, _LEAST_POSITIVE, _POSITIVE]))
    if count > 1:
        # Pictures of one patient resemble each other more than a new positive will, hence the upper bound.
        high = own.mean().clamp(least, pool.max())
    # Evenly spaced in likeness, so that a few rows stand for the whole pool.
    rows = pool.argsort()[torch.linspace(0, size - 1, min(size, room(learner))).round().long()]
    positive = ((pool[rows] - low) / (high - low).clamp(min=1e-6)).clamp(0, 1)
    return joined(learner, support, rows, torch.stack([positive, 1 - positive], dim=1))


def _likeness(vectors: Tensor, y: Tensor) -> Tensor:
    """Each unit vector's mean cosine to the positives `y [n, 1]` and their neighbours, itself left out: `[n + m]`."""
    examples, pool = vectors.tensor_split([len(y)])
    near = (pool @ (y[:, 0] @ examples)).topk(min(_SHORTLIST, len(pool))).indices
    worth = shared_out(propagation(torch.cat([examples, pool[near]]), y), _AMOUNT)[:, 0]
    weights = torch.cat([y[:, 0], pool.new_zeros(len(pool)).index_put((near,), worth)])
    return (vectors @ (weights @ vectors) - weights * vectors.square().sum(dim=1)) / (weights.sum() - weights)
