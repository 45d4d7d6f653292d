"""A user's own torch module as an encoder."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder, as_floats
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View, apply_views
from tasksets.inputs.arrays import ArraySource


@register("network")
class Network(PictureEncoder):
    """Wraps any module that gives one vector per input; learners do this by themselves.

    Arrays reach it in the shape that they were given in. Picture files reach it as `[n, channels, size, size]`, from
    0 to 1, at their own size up to 224 unless `size` is given.
    """

    largest_size = 224

    def __init__(
        self, network: nn.Module, channels: int = 3, size: int | None = None, window: str | None = None
    ) -> None:
        super().__init__(channels, size, window)
        self.network = network

    def setup(self, cohort: Cohort) -> None:
        if cohort.kind == "picture":
            super().setup(cohort)
        self.note_range(cohort)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if (weights := list(self.network.parameters())) and not any(each.requires_grad for each in weights):
            self.network.eval()  # Frozen by its owner, so its running statistics stay too.
        return self

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if cohort.kind == "array" and isinstance(cohort.source, ArraySource):
            return apply_views(torch.from_numpy(as_floats(cohort.source, cohort)), views)
        return super().prepare(cohort, views)

    def forward(self, inputs: Tensor) -> Tensor:
        try:
            return self.network(inputs)
        except RuntimeError as error:
            if self.training or "shape" not in str(error):
                raise
            raise InputError(f"The encoder fails on inputs of the shape {tuple(inputs.shape[1:])}: {error}.") from error
