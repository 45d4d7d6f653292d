"""A user's own torch module as an encoder."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from metamed.core.modules import evaluating, is_frozen
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder
from metamed.nn.inner.stacking import stackable
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View, apply_views
from tasksets.inputs.arrays import ArraySource


@register("network")
@stackable
class Network(PictureEncoder):
    """Any torch module as an encoder. Learners wrap a module in this by themselves.

    The module gives vectors `[n, d]`, tokens `[n, places, d]` or feature maps `[n, d, h, w]`. Of the last two,
    `forward` gives the mean over the places, and `tokens` gives the places.

    Arrays reach it in the shape that they were given in. Picture files reach it as `[n, channels, size, size]`, from
    0 to 1, at their own size up to 224 unless `size` is given.

    Args:
        integers: Hand arrays on as whole numbers, such as token ids. By default it does so if they are whole numbers
            and the module refuses floats.
    """

    largest_size = 224

    def __init__(
        self,
        network: nn.Module,
        channels: int = 3,
        size: int | None = None,
        window: str | None = None,
        integers: bool = False,
    ) -> None:
        super().__init__(channels, size, window)
        self.network, self.integers = network, integers

    def setup(self, cohort: Cohort) -> None:
        if cohort.kind != "array":
            super().setup(cohort)
        elif isinstance(cohort.source, ArraySource) and not self.integers:
            some = cohort.source.stack(cohort.rows[:2])
            self.integers = self.settings["integers"] = some.dtype.kind in "iu" and self._needs_integers(some)
        self.note_range(cohort)

    def _needs_integers(self, some: np.ndarray) -> bool:
        weight = next(self.network.parameters(), torch.empty(0))
        for dtype in weight.dtype, torch.long:
            with suppress(RuntimeError, IndexError, TypeError, ValueError), evaluating(self):
                self.network(torch.tensor(some.astype(np.int64)).to(weight.device, dtype))
                return dtype == torch.long
        return False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if is_frozen(self.network):
            self.network.eval()  # Frozen by its owner, so its running statistics stay too.
        return self

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if cohort.kind == "array" and isinstance(cohort.source, ArraySource):
            source, rows = cohort.source, cohort.rows
            arrays = source.stack(rows).astype(np.int64) if self.integers else source.batch(rows)
            return apply_views(torch.from_numpy(arrays), views)
        return super().prepare(cohort, views)

    def forward(self, inputs: Tensor) -> Tensor:
        tokens = self.tokens(inputs)
        return tokens.mean(dim=1) if tokens.shape[1] > 1 else tokens.squeeze(1)

    def tokens(self, inputs: Tensor) -> Tensor:
        try:
            outputs = self.network(inputs.long() if self.integers else inputs)
        except RuntimeError as error:
            if self.training or "shape" not in str(error):
                raise
            raise InputError(f"The encoder fails on inputs of the shape {tuple(inputs.shape[1:])}: {error}.") from error
        if not isinstance(outputs, Tensor) or outputs.ndim < 2 or len(outputs) != len(inputs):
            raise InputError("The encoder must give one vector per input, or its tokens or feature maps, as a tensor.")
        if outputs.ndim > 3:
            return outputs.flatten(2).mT
        return outputs if outputs.ndim == 3 else outputs.unsqueeze(1)


@stackable
class BareNetwork(Network):
    """A module that a learner was given. If the first data is a table or bags, their own encoder wraps it instead."""

    def setup_from_tensor(self, inputs: Tensor) -> Network:
        return Network(self.network, integers=not inputs.is_floating_point()).train(self.training)
