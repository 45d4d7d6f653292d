from collections import deque
from typing import Any

import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML
from tasksets.common.errors import InputError
from tasksets.episode import Episode, Samples


@register("reptile")
class Reptile(MAML):
    """Train on a task for a few steps, then move the starting weights towards the result (Nichol et al., 2018).

    The loss is half the squared distance moved, whose gradient is the paper's update. Departures: `MAML`'s; each step
    sees all of the episode's examples rather than a minibatch; the outer optimiser is the trainer's Adam; and
    the head starts from the class means unless it is `"shared"`, which takes many times as long to train.
    """

    traits = MAML.traits

    def __init__(
        self, encoder: EncoderLike = None, *, inner_steps: int = 3, head: str = "prototypes", **options: Any
    ) -> None:
        if {"step_sizes", "transform", "multi_step", "adapts"} & set(options) or head == "scaled":
            raise InputError("Reptile learns only the weights that its steps move. Use MAML for these options.")
        super().__init__(encoder, inner_steps=inner_steps, first_order=True, head=head, **options)
        if inner_steps == 1 and head == "shared":
            raise InputError("One step through a shared head moves nothing that Reptile learns. Use more inner_steps.")

    def loss(self, episode: Episode[Any]) -> Tensor:
        support, query = self.prepare(episode)
        examples = Samples(self.encoder.join(support.inputs, query.inputs), torch.cat([support.y, query.y]))
        with torch.no_grad():
            (end,) = deque(self.trajectory(examples), maxlen=1)
        end["head"] = end["head"].mean(dim=0)
        start = {"head": self.shared, **self.body()}
        return torch.stack([(start[name] - end[name]).square().sum() for name in start]).sum() / 2
