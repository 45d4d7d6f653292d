"""Vectors that some other frozen model has computed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.whitened import Whitened
from metamed.nn.inner.stacking import stackable
from metamed.nn.whitening import Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.views import View


@register("embeddings")
@stackable
class Embeddings(Whitened):
    """Whitens arrays `[n, d]` as the default picture encoder whitens its extractor's output.

    Args:
        parts: The lengths of the vectors that were joined to make each one, such as one per layer.
        shrinkage: See `Whitening`.
    """

    kinds = ("array",)

    def __init__(self, parts: Sequence[int] | None = None, shrinkage: float = 0.003) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        if parts:
            self.whitening = Whitening(parts, shrinkage)

    def setup(self, cohort: Cohort) -> None:
        self.check_kind(cohort)
        if not self.settings["parts"]:
            self.settings["parts"] = parts = [cohort.source.batch(cohort.rows[:1]).shape[-1]]
            self.whitening = Whitening(parts, self.shrinkage)

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if views:
            raise InputError("Embeddings cannot be augmented. Leave the augmentation out.")
        self.setup(cohort)
        vectors, length = torch.from_numpy(cohort.source.batch(cohort.rows)), sum(self.whitening.parts)
        if vectors.shape[1:] != (length,):
            raise InputError(
                f"This encoder takes vectors of {length} numbers, and these inputs have the shape "
                f"{tuple(vectors.shape[1:])}. Give one such vector a sample."
            )
        if len(gaps := vectors.isnan().any(dim=1).nonzero()):
            raise InputError(f'Input {int(gaps[0])} has a missing value. Fill it in, or use encoder="table".')
        return vectors
