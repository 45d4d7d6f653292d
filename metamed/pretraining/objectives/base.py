"""What an objective is, and their sum as the module that the trainer trains."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from metamed.core.logged import logged
from metamed.encoders.base import vector_width
from metamed.pretraining.batches import Batch, Pictures
from metamed.pretraining.outcome import spread
from metamed.training.callbacks import Callback, TrainingState

HIDDEN, PROJECTED = 256, 128  # The heads' widths. The papers' thousands would cost more than a small network does.
MOMENTUM = 0.95  # Of a following copy. It is constant, and lower than the papers', since runs here are far shorter.


@dataclass
class Step:
    """A batch before the network. Objectives that are summed share the work on its two views."""

    network: nn.Module
    batch: Batch

    @cached_property
    def views(self) -> Tensor:
        """`[2n, channels, size, size]`: every picture's first view, and then every one's second."""
        return torch.cat([self.batch.view(), self.batch.view()])

    @cached_property
    def vectors(self) -> Tensor:
        """`[2n, width]`, of `views`."""
        return self.network(self.views)


class Objective(nn.Module):
    """A loss of a `Step`, with the heads that it needs, which are thrown away afterwards. It writes `forward`.

    Attributes:
        width: The length of the network's vectors.
        fewest_slices: How many slices most of the inputs must have.
    """

    fewest_slices = 1

    def __init__(self, network: nn.Module, pictures: Pictures) -> None:
        super().__init__()
        self.pictures, self.width = pictures, vector_width(network, pictures.sample)
        self.build()

    def build(self) -> None:
        """Create the heads."""


class Followed(Objective):
    """An objective with a copy of the network and of its `head`, whose weights slowly follow theirs."""

    head: nn.Module

    def __init__(self, network: nn.Module, pictures: Pictures) -> None:
        super().__init__(network, pictures)
        self.follower = copy.deepcopy(nn.Sequential(network, self.head))
        # As buffers, its weights get no gradients and go into checkpoints.
        for part in self.follower.modules():
            for name, weight in list(part.named_parameters(recurse=False)):
                delattr(part, name)
                part.register_buffer(name, weight.detach())

    def others(self, step: Step) -> Tensor:
        """For each of the step's views, what the copy makes of the picture's other view."""
        return self.follower(step.views).roll(len(step.views) // 2, dims=0)

    @torch.no_grad()
    def after_step(self, network: nn.Module) -> None:
        for name, weight in nn.Sequential(network, self.head).named_parameters():
            self.follower.get_buffer(name).lerp_(weight, 1 - MOMENTUM)


class WeightedSum(nn.Module, Callback):
    """A network with its objectives. Each one's loss is logged, and so is the `spread` of the views' vectors."""

    def __init__(self, network: nn.Module, objectives: Mapping[str, Objective], weights: Mapping[str, float]):
        super().__init__()
        self.network, self.heads, self.weights = network, nn.ModuleDict(objectives), weights

    def loss(self, batch: Batch) -> Tensor:
        step = Step(self.network, batch)
        terms = [self.weights[name] * logged(name, objective(step)) for name, objective in self.heads.items()]
        if "vectors" in vars(step):
            logged("spread", spread(step.vectors.detach()))
        return torch.stack(terms).sum()

    def on_step(self, state: TrainingState) -> None:
        for objective in self.heads.values():
            if isinstance(objective, Followed):
                objective.after_step(self.network)
