"""What an objective is, and their sum as the module that the trainer trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from metamed.core.modules import evaluating
from metamed.encoders.pictures.base import PictureEncoder
from metamed.learners.base import Learner
from metamed.pretraining.batches import Batch
from metamed.pretraining.outcome import spread
from metamed.training.callbacks import Callback, TrainingState

HIDDEN, PROJECTED = 256, 128  # The heads' widths. The papers' thousands would cost more than a small network does.


@dataclass
class Step:
    """A batch before the network. Objectives that are summed share the work on its two views."""

    network: PictureEncoder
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
    """A loss with the heads that it needs, which are thrown away afterwards."""

    def __init__(self, network: PictureEncoder, sample: Tensor) -> None:
        """`sample` is a few pictures, by which to size the heads."""
        super().__init__()
        with evaluating(network):
            self.width = network(sample).shape[1]

    def forward(self, step: Step) -> Tensor:
        raise NotImplementedError

    def after_step(self, network: PictureEncoder) -> None:
        """Change whatever follows the weights without gradients."""


class WeightedSum(nn.Module, Callback):
    """A network with its objectives. Each one's loss is logged, and so is the `spread` of the views' vectors."""

    logged: Any = Learner.logged

    def __init__(self, network: PictureEncoder, objectives: Mapping[str, Objective], weights: Mapping[str, float]):
        super().__init__()
        self.network, self.heads, self.weights = network, nn.ModuleDict(objectives), weights

    def loss(self, batch: Batch) -> Tensor:
        step = Step(self.network, batch)
        terms = [self.weights[name] * self.logged(name, objective(step)) for name, objective in self.heads.items()]
        if "vectors" in vars(step):
            self.logged("spread", spread(step.vectors.detach()))
        return torch.stack(terms).sum()

    def on_step(self, state: TrainingState) -> None:
        for objective in self.heads.values():
            assert isinstance(objective, Objective)
            objective.after_step(self.network)
