"""One class a sample."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from metamed.targets.base import Labels, Target


def one_hot(labels: Labels, classes: Sequence[str]) -> Tensor:
    """`[n, classes]`."""
    places = {name: place for place, name in enumerate(classes)}
    return functional.one_hot(torch.tensor([places[label] for label in labels], dtype=torch.long), len(classes)).float()


def balancing(y: Tensor) -> Tensor:
    """`[n]`, with a mean of 1, such that every class that occurs weighs the same."""
    weights = (y / y.sum(dim=0).clamp(min=1e-12)).sum(dim=1)
    return weights / weights.mean()


class Classes(Target):
    """`y` is one-hot, or holds a soft label's probabilities. Classes weigh equally, unless they are `as_given`."""

    name, exclusive = "class", True

    def outputs(self, labels: Labels) -> list[str]:
        return sorted(set(labels))

    def encode(self, labels: Labels, outputs: Sequence[str]) -> Tensor:
        return one_hot(labels, outputs)

    def link(self, logits: Tensor, shares: Tensor) -> Tensor:
        return (logits if self.as_given else logits + shares.log()).softmax(dim=1)

    def weights(self, y: Tensor) -> Tensor:
        return super().weights(y) if self.as_given else balancing(y)

    def least_squares_y(self, y: Tensor) -> Tensor:
        return 8 * y

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Class-balanced cross-entropy."""
        return -(self.weights(y) * (y * scores.log_softmax(dim=1)).sum(dim=1)).mean()

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """Balanced accuracy, from 0 to 1."""
        return (self.weights(y) * (answers.argmax(dim=1) == y.argmax(dim=1))).mean()
