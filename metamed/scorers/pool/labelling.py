"""From a method's affinities to the rows that a learner adapts to, with the guards that all methods need."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.nn.functional import class_means, cosines
from metamed.scorers.pool.co_training import co_training
from metamed.scorers.pool.propagation import propagation
from metamed.scorers.pool.s3vm import s3vm
from metamed.scorers.pool.self_training import self_training
from metamed.scorers.pool.soft_kmeans import soft_kmeans
from metamed.scorers.pool.steps import embedded, highest, joined, ridge_scores, room, shared_out
from tasksets.episode import Samples

# From vectors and the examples' labels to each unlabelled input's affinity for each class, `[m, classes]`, from 0 up.
_AFFINITIES: dict[str, Callable[..., Tensor]] = {
    "propagation": propagation,
    "soft-kmeans": soft_kmeans,
    "self-training": self_training,
    "co-training": co_training,
    "s3vm": s3vm,
}
METHODS = (*_AFFINITIES, "none")

_SHORTLIST = 600  # A method sees only about this many inputs, the nearest to the classes.
_AMOUNT = 16.0  # How many examples' worth of an even pool each class gets.
_LEAN = 0.25  # At one shot, a pool that leans this far counts half.
_LEAST_WORTH = 0.03
_MOST_A_CLASS = 30


def with_pool(learner: Learner, support: Samples, method: str | None) -> Samples:
    """The examples that the learner adapts to, given `support.unlabelled`. By default labels are propagated."""
    if method == "none":
        return support
    vectors = embedded(learner, support)
    y = support.y
    examples, pool = vectors.tensor_split([len(y)])
    classes = y.shape[1]
    amount = _AMOUNT * _evenness(ridge_scores(vectors, y), y)
    near = highest(cosines(pool, class_means(examples, y)), max(1, _SHORTLIST // classes)).any(dim=1)
    rows = (near | (len(pool) <= _SHORTLIST)).nonzero()[:, 0]
    vectors = torch.cat([examples, pool[rows]])
    if (affinities := _AFFINITIES[method or "propagation"]) is co_training:
        affinities = partial(co_training, widths=learner.encoder.view_widths)
    worth = shared_out(affinities(vectors, y), amount)
    each = max(1, min(_MOST_A_CLASS, room(learner) // classes))
    kept = (highest(worth, each) & (worth > _LEAST_WORTH)).any(dim=1)
    # Learners fit a label as it is given, however doubtful. So they get the scores of a regression in which each row
    # weighed its worth: fitting those closely does no harm.
    labels = ridge_scores(vectors, y, worth)[kept].clamp(min=0)
    return joined(learner, support, rows[kept], labels / labels.sum(dim=1, keepdim=True))


def _evenness(scores: Tensor, y: Tensor) -> Tensor:
    """Near 1 for a pool with all the classes in it, and near 0 for one whose scores `[m, classes]` favour one.

    In such a pool, the neighbours of the other classes' examples are of the wrong class. The lean is the variance of
    the classes' mean scores over that of the inputs' scores. Chance makes less of it the more shots there are.
    """
    lean = scores.mean(dim=0).var(correction=0) / scores.var(dim=0, correction=0).mean().clamp(min=1e-9)
    return 1 / (1 + y.sum(dim=0).mean() * (lean / _LEAN).square())
