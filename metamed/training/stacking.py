"""Running several of a step's episodes at once: stacked under `vmap`, and side by side on threads."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor

from metamed.core.logged import logged_terms
from metamed.core.modules import device_of
from metamed.learners.base import Learner
from metamed.nn.inner.stacking import convolves_on_a_cpu
from tasksets.episode import Episode, Samples

# An episode's size is the count of the trained weights, and of the numbers in its inputs or its vectors.
_SMALL = 100_000  # Up to this, a CPU spends most of its time in Python, which vmap runs once for all.
_MOST_AT_ONCE = 4_000_000  # Over all episodes that run together, since their activations need memory.

Loaded = Episode[Samples]


@dataclass(frozen=True)
class Stacking:
    """How many episodes go into one stack, and how many threads take a stack each. The default is a plain loop."""

    stacked: int = 1
    threads: int = 1

    @classmethod
    def for_learner(cls, learner: Learner, episode: Loaded, count: int, threads: int) -> "Stacking":
        """The stacking for `count` episodes like this one. It depends on sizes and never on timing, so runs repeat."""
        inputs = sum(max(side.inputs.numel(), learner.width * len(side.y)) for side in episode)
        size = inputs + sum(each.numel() for each in learner.parameters() if each.requires_grad)
        rounds = min(count, ceil(count * size / _MOST_AT_ONCE))
        at_once = ceil(count / rounds)
        if device_of(learner).type != "cpu":
            return cls(stacked=at_once)
        if size > _SMALL or convolves_on_a_cpu(learner):
            return cls(threads=min(threads, at_once))
        # For two episodes, vmap costs what it saves.
        return cls(stacked=at_once if count > 2 else 1)

    def __str__(self) -> str:
        if self.threads > 1:
            return f"{self.threads} threads"
        return f"stacks of {self.stacked}" if self.stacked > 1 else "loop"

    def stacks(self, episodes: list[Loaded]) -> list[list[Loaded]]:
        """The episodes, grouped by shape unless each has a thread."""
        if self.stacked == 1:
            return [[episode] for episode in episodes]
        alike = defaultdict(list)
        for episode in episodes:
            alike[tuple(tensor.shape for tensor in _tensors(episode))].append(episode)
        return list(alike.values())


def summed_terms(learner: Learner, episodes: list[Loaded]) -> dict[str, Tensor]:
    """The "loss" and its logged terms, each summed over episodes of one shape."""

    def terms_of(support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor) -> dict[str, Tensor]:
        with logged_terms() as terms:
            loss = learner.loss(Episode(Samples(support_x, support_y), Samples(query_x, query_y)))
        return terms | {"loss": loss}

    if len(episodes) == 1:
        return terms_of(*_tensors(episodes[0]))
    stacks = map(torch.stack, zip(*map(_tensors, episodes), strict=True))
    return {name: term.sum() for name, term in torch.vmap(terms_of)(*stacks).items()}


def _tensors(episode: Loaded) -> tuple[Tensor, ...]:
    return episode.support.inputs, episode.support.y, episode.query.inputs, episode.query.y
