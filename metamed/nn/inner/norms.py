"""Batch norms that keep one query from affecting another."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tasksets.common.errors import InputError


class SupportNorm(nn.Module):
    """A batch norm whose moments are the support set's, for the queries too (Bronskill et al., 2020).

    Args:
        norm: The batch norm that it stands in for.
        moments: The support set's, by a norm's `name` and the number of its call. If this norm's are not there, its
            inputs are the support set, and it puts them there.
    """

    def __init__(self, norm: Any, name: str, moments: dict[str, Tensor]) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.name, self.moments, self.calls = name, moments, 0
        self.given = sum(key.startswith(name) and key.removeprefix(name).isdigit() for key in moments)
        # timm joins some norms with what follows them.
        self.after = [child for key, child in norm.named_children() if key in ("drop", "act")]

    def moments_for(self, measure: Callable[[], Tensor], count: int = 0) -> Tensor:
        """The mean and variance `[2, channels]` to normalise by. `measure` gives the inputs' own."""
        call, self.calls = self.calls, self.calls + 1
        if not self.given:
            self.moments[f"{self.name}{call}"] = measured = measure()
            return measured
        if call >= self.given > 1:  # A checkpoint is repeating a call, and there is no telling which.
            raise InputError("The encoder uses one batch norm twice under activation checkpointing. Turn that off.")
        return self.moments[f"{self.name}{call % self.given}"]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = normalised(inputs, self.moments_for(partial(moments_of, inputs)), self)
        for layer in self.after:
            outputs = layer(outputs)
        return outputs


def moments_of(values: Tensor) -> Tensor:
    """Each channel's mean and variance `[2, channels]`, of values `[n, channels, ...]`."""
    rows = values.movedim(1, -1).flatten(0, -2).to(torch.promote_types(values.dtype, torch.float32))
    # Sums and additions, since the derivatives of means and differences take a further pass over the values.
    mean = rows.sum(dim=0) / len(rows)
    centred = rows + -mean
    return torch.stack([mean, (centred * centred).sum(dim=0) / len(rows)]).to(values.dtype)


def normalised(values: Tensor, moments: Tensor, norm: Any) -> Tensor:
    """What a batch norm makes of `[n, channels, ...]`, given the mean and variance."""
    mean, variance = moments
    scale = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = (0 if norm.bias is None else norm.bias) - mean * scale
    return (values.movedim(1, -1) * scale + shift).movedim(-1, 1)
