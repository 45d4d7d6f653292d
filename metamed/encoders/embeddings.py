"""Vectors that some other frozen model has computed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.whitening import Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View


@register("embeddings")
class Embeddings(Encoder):
    """Whitens arrays `[n, d]` as the default picture encoder whitens its stem's output.

    Args:
        parts: The lengths of the vectors that were joined to make each one, such as one per layer.
        shrinkage: See `Whitening`.
    """

    kinds = ("array",)
    estimates, keeps_inputs = True, False
    lr, inner_lr, steps = 5e-3, 0.3, 100

    def __init__(self, parts: Sequence[int] | None = None, shrinkage: float = 0.003) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        if parts:
            self.whitening = Whitening(parts, shrinkage)

    def setup(self, cohort: Cohort) -> None:
        if not hasattr(self, "whitening"):
            self.settings["parts"] = parts = [self._vectors(cohort.take([0])).shape[-1]]
            self.whitening = Whitening(parts, self.shrinkage)

    def _vectors(self, cohort: Cohort) -> Tensor:
        self.check_kind(cohort)
        return torch.from_numpy(cohort.source.batch(cohort.rows))

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        vectors, length = self._vectors(cohort), sum(self.whitening.parts)
        if vectors.shape[1:] != (length,) or vectors.isnan().any() or views:
            raise InputError(
                f"This encoder takes vectors of {length} numbers, none missing, and cannot augment them. "
                f"These inputs have the shape {tuple(vectors.shape[1:])}."
            )
        return vectors

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self.whitening.fit(inputs, labels)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.whitening.unit_parts(inputs, centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.whitening(inputs)
