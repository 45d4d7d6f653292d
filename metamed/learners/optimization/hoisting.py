"""Running the fixed half of a `Whitening` once, instead of in every inner step or episode.

It costs two large matrix products. The other half only weighs the parts, and scales each vector to one length.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from metamed.encoders.whitening import LENGTH, Whitening
from metamed.learners.optimization.functional import call


class Weighing(nn.Module):
    """The half of a `Whitening` that trains, with the same parameter. It takes what `fixed_half` gives."""

    owners: Tensor  # The part that each entry of a vector belongs to.

    def __init__(self, whitening: Whitening) -> None:
        super().__init__()
        self.log_weights = whitening.log_weights
        self.owners = torch.repeat_interleave(torch.tensor(whitening.parts)).to(self.log_weights.device)

    def forward(self, rows: Tensor) -> Tensor:
        vectors, by_entry, by_row = self._factors(rows, self.log_weights)
        return vectors * by_entry * by_row

    def scores(self, rows: Tensor, log_weights: Tensor, head: Tensor) -> Tensor:
        """A linear head `[outputs, d + 1]` on the vectors. It weighs the head, which is smaller than they are."""
        vectors, by_entry, by_row = self._factors(rows, log_weights)
        weight, bias = head.split([len(by_entry), 1], dim=1)
        return (weight * by_entry @ vectors.T).T * by_row + bias.T

    def _factors(self, rows: Tensor, log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vectors, squares = rows.split([len(self.owners), len(log_weights)], dim=1)
        weights = log_weights.exp()
        by_row = LENGTH * (squares @ (weights * weights)[:, None]).clamp(min=1e-12).rsqrt()
        return vectors, weights.index_select(0, self.owners), by_row


def fixed_half(whitening: Whitening, features: Tensor) -> Tensor:
    """`[n, d + parts]`: the vectors at equal weights, and then the squared length of each part."""
    vectors = call(whitening, {"log_weights": torch.zeros_like(whitening.log_weights)}, features)
    squares = [part.sum(dim=1, keepdim=True) for part in vectors.square().split(whitening.parts, dim=1)]
    return torch.cat([vectors, *squares], dim=1)


def sole_whitening(encoder: nn.Module, inputs: Tensor) -> Whitening | None:
    """The encoder's whitening, if its `forward` is that and no more."""
    whitening = getattr(encoder, "whitening", None)
    if type(whitening) is not Whitening:
        return None
    without, first = copy.copy(encoder), inputs[:1]
    without._modules = encoder._modules | {"whitening": nn.Identity()}
    return whitening if without(first) is first else None


def scorer(encoder: nn.Module, inputs: Tensor) -> Callable[[Tensor, Tensor], Tensor] | None:
    """For an encoder that only whitens, the inputs' scores as a function of its log weights and a linear head."""
    weighing = getattr(encoder, "whitening", None)
    if whitening := sole_whitening(encoder, inputs):
        weighing, inputs = Weighing(whitening), fixed_half(whitening, inputs)
    return partial(weighing.scores, inputs) if isinstance(weighing, Weighing) else None
