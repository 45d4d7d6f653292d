"""The loss of several episodes of one shape in a single call, under `vmap`."""

import re
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from metamed.core.logged import logged_terms
from metamed.learners.base import Learner
from tasksets.episode import Episode, Samples

Loaded = Episode[Samples]
Tensors = dict[tuple[int, str], Tensor]  # By side and field.
_FUSED_NORM = re.compile("(Batch|Layer|Group|Rms)Norm")


def summed_terms(learner: Learner, episodes: list[Loaded]) -> dict[str, Tensor]:
    """The loss and its logged terms, each summed over the episodes."""
    if len(episodes) == 1:
        with logged_terms() as terms:
            loss = learner.loss(episodes[0])
        return terms | {"loss": loss}

    def terms_of(tensors: Tensors) -> dict[str, Tensor]:
        support, query = (_rebuilt([each[side] for each in episodes], side, tensors) for side in range(2))
        return summed_terms(learner, [Episode(support, query)])

    each = [_tensors(episode) for episode in episodes]
    stacks = {key: torch.stack([tensors[key] for tensors in each]) for key in each[0]}
    terms = {name: term.sum() for name, term in torch.vmap(terms_of)(stacks).items()}
    if _FUSED_NORM.search(" ".join(_operations(terms["loss"]))):
        raise NotImplementedError("Under vmap, torch 2.14 gives wrong second derivatives of its fused norms.")
    return terms


def _operations(loss: Tensor) -> set[str]:
    """The names in its graph."""
    seen, waiting = {loss.grad_fn}, [loss.grad_fn]
    while waiting:
        for node, _ in getattr(waiting.pop(), "next_functions", ()):
            if node not in seen:
                seen.add(node)
                waiting.append(node)
    return {type(node).__name__ for node in seen}


def numbers_in(episode: Loaded) -> int:
    return sum(side.inputs.numel() for side in episode)


def shapes_of(episode: Loaded) -> Hashable:
    return tuple((key, each.shape) for key, each in _tensors(episode).items())


def _tensors(episode: Loaded) -> Tensors:
    fields = (((side, name), value) for side in range(2) for name, value in vars(episode[side]).items())
    return {key: value for key, value in fields if isinstance(value, Tensor)}


class _Varies:
    """Stands for what is no tensor and differs between the episodes, such as class names. Any use of it fails."""

    __len__ = __eq__ = __repr__ = None  # type: ignore[assignment]


def _rebuilt(sides: list[Samples], side: int, tensors: Tensors) -> Samples:
    def field(name: str, first: Any) -> Any:
        if (side, name) in tensors:
            return tensors[side, name]
        return first if all(getattr(each, name) == first for each in sides) else _Varies()

    return type(sides[0])(**{name: field(name, value) for name, value in vars(sides[0]).items()})
