"""The steps that the methods share. In `vectors [n + m, d]`, the `n` examples come before the `m` unlabelled inputs."""

from dataclasses import replace

import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.nn.functional import ridge
from metamed.scorers.batches import in_batches
from metamed.targets.weights import balancing
from tasksets.episode import Samples

_PENALTY = 0.5  # The one that the ridge learner starts from.
_MOST_ADDED = 400
ROUNDS = 3  # Of guessing labels.
_MORE = 4  # How many more inputs each class may take with each round.


def embedded(learner: Learner, support: Samples) -> Tensor:
    """The vectors of the examples and of the pool, less the mean of all."""
    assert support.unlabelled is not None
    vectors = torch.cat([in_batches(learner, each) for each in (support.inputs, support.unlabelled)])
    return vectors.sub_(vectors.mean(dim=0))


def room(learner: Learner) -> int:
    """How many rows may join the examples. Gradient steps hold them all at once, and a memory costs their cube."""
    return min(_MOST_ADDED, learner.batch_rows)


def joined(learner: Learner, support: Samples, rows: Tensor, y: Tensor) -> Samples:
    """The examples, and these rows of the pool with these labels."""
    assert support.unlabelled is not None
    inputs = learner.encoder.join(support.inputs, support.unlabelled[rows])
    return replace(support, inputs=inputs, y=torch.cat([support.y, y]))


def highest(scores: Tensor, count: int) -> Tensor:
    """True for the `count` highest of each column."""
    indices = scores.topk(min(count, len(scores)), dim=0).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter(0, indices, True)


def surest(scores: Tensor, round_number: int) -> Tensor:
    """1 for the inputs that each class takes in a round, `[m, classes]`: its highest, if they score highest for it."""
    return (highest(scores, _MORE * round_number) & highest(scores.T, 1).T).to(scores)


def shared_out(affinities: Tensor, amount: float | Tensor) -> Tensor:
    """Give each class up to `amount` examples' worth of the pool, in proportion to affinities `[m, classes]`.

    A row that several classes claim counts for less with each, and none counts for more than an example.
    """
    claims = affinities / affinities.sum(dim=0).clamp(min=1e-12)
    worth = amount * claims.square() / claims.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return worth / worth.sum(dim=1, keepdim=True).clamp(min=1)


def ridge_scores(vectors: Tensor, y: Tensor, worth: Tensor | None = None) -> Tensor:
    """The pool's scores `[m, classes]`, from a ridge regression on the examples and on rows of that `worth`."""
    labels = y if worth is None else torch.cat([y, worth])
    rows = (labels.sum(dim=1) > 1e-4).nonzero()[:, 0]
    labels = labels[rows]
    # The weights sum to the count of examples, so that guessed labels do not loosen the penalty.
    weights = balancing(labels) * len(y) / len(labels)
    weight, bias = ridge(vectors[rows], labels / labels.sum(dim=1, keepdim=True), weights, _PENALTY)
    return vectors[len(y) :] @ weight + bias
