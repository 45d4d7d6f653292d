"""Running several of a step's episodes at once: stacked under `vmap`, or side by side on threads."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil

from torch import Tensor

from metamed.core.modules import device_of
from metamed.learners.base import Learner
from metamed.nn.inner.stacking import convolves_on_a_cpu
from tasksets.episode import Episode, Samples

# An episode's size is the count of the trained weights, and of the numbers in its inputs or its vectors.
_SMALL = 100_000  # Up to this, a CPU spends most of its time in Python, which vmap runs once for all.
_MOST_AT_ONCE = 4_000_000  # Over all episodes that run together, since their activations need memory.


def stacks_or_threads(learner: Learner, episode: Episode[Samples], count: int, cores: int) -> tuple[int, int]:
    """For `count` episodes like this one: how many go into a stack, and how many threads take one each.

    One of the two numbers is 1. They depend on sizes and never on timing, so runs repeat.
    """
    inputs = sum(max(side.inputs.numel(), learner.width * len(side.y)) for side in episode)
    size = inputs + sum(each.numel() for each in learner.parameters() if each.requires_grad)
    rounds = min(count, ceil(count * size / _MOST_AT_ONCE))
    at_once = ceil(count / rounds)
    if device_of(learner).type != "cpu":
        return at_once, 1
    if size > _SMALL or convolves_on_a_cpu(learner):
        return 1, min(cores, at_once)
    stacked = at_once if count > 2 else 1  # For two episodes, vmap costs what it saves.
    return stacked, 1


def by_shape(episodes: Iterable[Episode[Samples]]) -> Iterable[list[tuple[Tensor, ...]]]:
    """Groups of episodes that can be stacked. Each is given as the inputs and the labels of its two sides."""
    alike: dict[object, list[tuple[Tensor, ...]]] = defaultdict(list)
    for support, query in episodes:
        tensors = support.inputs, support.y, query.inputs, query.y
        alike[tuple(each.shape for each in tensors)].append(tensors)
    return alike.values()
