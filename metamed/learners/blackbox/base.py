"""What the learners share whose networks read a support set."""

from typing import Any

import torch
from torch import Tensor, nn

from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.blackbox.synthetic import synthetic_tasks
from metamed.nn.functional import unit
from metamed.nn.layers import learned_log
from metamed.targets import Classes
from tasksets.common.errors import InputError
from tasksets.episode import Episode, Samples

WIDTH = 16  # Of the networks' hidden layers.
_WAYS, _MOST_SHOTS, _QUERIES = (2, 9), 8, 24  # Of synthetic tasks.


class InContext(Learner):
    """A network that learns how to classify, and cannot learn what the training classes are.

    It sees how vectors relate to each other and to the labels, and has no weight for any one feature or class. So it
    can be trained on any data sets together, and on synthetic tasks (Fifty et al., 2024; Hollmann et al., 2023). Its
    first weights make it vote by cosine. It writes `read` and `answer`, which take any leading axes.

    Args:
        synthetic: How many synthetic tasks join each training episode of classes.
    """

    lr = 2e-2

    def __init__(self, encoder: EncoderLike = None, *, synthetic: int = 8) -> None:
        super().__init__(encoder)
        if synthetic < 0:
            raise InputError("synthetic is a number of tasks, and must be at least 0.")
        self.synthetic = self.settings["synthetic"] = synthetic

    def read(self, examples: Tensor, y: Tensor) -> State:
        """The task's parameters, from unit vectors `[..., n, d]` and their labels `[..., n, classes]`."""
        raise NotImplementedError

    def answer(self, state: State, queries: Tensor) -> Tensor:
        """Unit vectors `[..., m, d]` to scores `[..., m, classes]`."""
        raise NotImplementedError

    def adapt(self, support: Samples) -> State:
        return self._adapted(self.encoder(support.inputs), support.y)

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self._scores(state, self.encoder(inputs))

    def loss(self, episode: Episode[Any]) -> Tensor:
        loss = super().loss(episode)
        if not (self.synthetic and self.training and isinstance(self.target, Classes)):
            return loss
        ways = int(torch.randint(*_WAYS, ()))
        shown = ways * int(_MOST_SHOTS ** torch.rand(()))
        vectors, y = (self.to_device(each) for each in synthetic_tasks(self.synthetic, ways, shown + _QUERIES))
        scores = self._scores(self._adapted(vectors[:, :shown], y[:, :shown]), vectors[:, shown:])
        return loss + self.logged("synthetic", -(y[:, shown:] * scores.log_softmax(dim=2)).sum(dim=2).mean())

    def _adapted(self, vectors: Tensor, y: Tensor) -> State:
        centre = shared_offset(shares(y).mT @ vectors)
        return self.read(unit(vectors - centre), y) | {"centre": centre}

    def _scores(self, state: State, vectors: Tensor) -> Tensor:
        return self.answer(state, unit(vectors - state["centre"]))


def shared_offset(means: Tensor) -> Tensor:
    """What class means `[..., classes, d]` have in common, `[..., 1, d]`.

    It is their mean, less the length that a mean of so few would have by chance (James and Stein, 1961).
    """
    centre, count = means.mean(dim=-2, keepdim=True), means.shape[-2]
    chance = (means - centre).square().sum(dim=(-2, -1), keepdim=True) / max(1, count * (count - 1))
    return centre * (1 - chance / (centre.square().sum(dim=-1, keepdim=True) + 1e-12)).clamp(min=0)


def shares(y: Tensor) -> Tensor:
    """Each example's share of each class, `[..., n, classes]`."""
    return y / y.sum(dim=-2, keepdim=True)


def firmness(y: Tensor) -> Tensor:
    """A factor `[..., 1, 1]` for the scores: 1 for labels of 0 and 1, and less the softer the labels are."""
    mean = y.mean(dim=-2, keepdim=True)
    between, within = (each.sum(dim=(-2, -1), keepdim=True) for each in ((y - mean).square(), y * (1 - y)))
    return between / (between + within + 1e-9)


def stacked(*features: Tensor) -> Tensor:
    """Tensors that broadcast together, as the last axis of one."""
    return torch.stack(torch.broadcast_tensors(*features), dim=-1)


def among_others(similarities: Tensor) -> Tensor:
    """`[..., n, n]` with 0 for each example and itself, so that it meets the others as a query would."""
    return similarities * (1 - torch.eye(similarities.shape[-1]).to(similarities))


class Recall(nn.Module):
    """The last attention, from queries to what was written beside each example. One head is a softmax vote, which
    suits classes of any shape, and one is linear, with which written errors add up to a regression (von Oswald et al.,
    2023).
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness, self.log_scale = learned_log(10.0), learned_log(8.0)

    def forward(self, similarities: Tensor, values: Tensor) -> Tensor:
        """`[..., m, n]` and `[..., n, classes, 2]` to `[..., m, classes]`."""
        attention = (self.log_sharpness.exp() * similarities).softmax(dim=-1)
        return (attention @ values[..., 0] + 1e-9).log() + self.log_scale.exp() * similarities @ values[..., 1]

    @staticmethod
    def values(y: Tensor, written: Tensor) -> Tensor:
        """The labels with what a network has `written [..., n, classes, 2]`. Classes weigh equally."""
        own = shares(y)
        return stacked(own * written[..., 0].exp(), written[..., 1] * own.sum(dim=-1, keepdim=True))
