"""A frozen network beside its tuned copy."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from metamed.core.registry import register
from metamed.encoders.base import TokenReader
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.extractors import Pixels
from metamed.encoders.pictures.pretrained import Pretrained
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View


@register("tuned")
class Tuned(PictureEncoder):
    """The joined vectors of a network and of its tuned copy, which `train(tune=True)` makes. Both are frozen.

    Args:
        proportion: How much of a vector's squared length comes from the tuned network.
    """

    retired = True  # Only `train` makes one, so its name is not listed.
    estimates, keeps_inputs = True, False

    def __init__(self, original: Pretrained, tuned: Pretrained, proportion: float) -> None:
        super().__init__(original.channels, original.size, original.window)
        self.original, self.tuned, self.proportion = original, tuned, proportion
        self.lr, self.learner_lr, self.inner_lr, self.steps = tuned.lr, tuned.learner_lr, tuned.inner_lr, tuned.steps

    @classmethod
    def for_cohort(cls, cohort: Cohort, **settings: object) -> Self:
        raise InputError("A tuned encoder comes from train. Give it tune=True.")

    @property
    def pixels(self) -> Pixels:
        return self.original.pixels

    @property
    def groups(self) -> list[tuple[int, int]]:
        return self.original.groups + self.tuned.groups

    def token_readers(self) -> list[TokenReader]:
        return self.original.token_readers() + self.tuned.token_readers()

    def cross_fitted_parameters(self) -> list[nn.Parameter]:
        return self.original.cross_fitted_parameters() + self.tuned.cross_fitted_parameters()

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        return torch.cat([self.original.prepare(cohort, views), self.tuned.prepare(cohort, views)], dim=1)

    def preload(self, cohort: Cohort) -> None:
        self.original.preload(cohort)
        self.tuned.preload(cohort)

    def prepare_pixels(self, pictures: Tensor) -> Tensor:
        return torch.cat([self.original.prepare_pixels(pictures), self.tuned.prepare_pixels(pictures)], dim=1)

    def prepare_tensor(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4:
            return inputs
        return torch.cat([self.original.prepare_tensor(inputs), self.tuned.prepare_tensor(inputs)], dim=1)

    def feature_maps(self, sample: Cohort) -> list[Tensor] | None:
        first, second = self.original.feature_maps(sample), self.tuned.feature_maps(sample)
        return first and second and first + second

    def prepare_maps(self, maps: list[Tensor]) -> Tensor:
        half = len(maps) // 2
        return torch.cat([self.original.prepare_maps(maps[:half]), self.tuned.prepare_maps(maps[half:])], dim=1)

    def _split(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return inputs.tensor_split([self.original.prepared_layout.width], dim=1)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        of_original, of_tuned = self._split(inputs)
        self.original.fit(of_original, labels)
        self.tuned.fit(of_tuned, labels)

    def forward(self, inputs: Tensor) -> Tensor:
        of_original, of_tuned = self._split(inputs)
        original = math.sqrt(1 - self.proportion) * self.original(of_original)
        return torch.cat([original, math.sqrt(self.proportion) * self.tuned(of_tuned)], dim=1)

    def tokens(self, inputs: Tensor) -> Tensor:
        return self.tuned.tokens(self._split(inputs)[1])

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.original.plain_vectors(self._split(inputs)[0])
