"""A convolution whose second derivatives call the ordinary kernels.

torch finds one of them by a convolution whose kernel is as large as the picture, which is slow on a CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_INPUTS, _WEIGHT, _OUTPUTS = range(3)


def convolve(layer: nn.Conv2d, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """What `layer` gives with this weight and bias."""
    usual = layer.padding_mode == "zeros" and not isinstance(layer.padding, str) and inputs.ndim == 4
    if not (usual and inputs.is_cpu and torch.is_grad_enabled()) or torch.is_autocast_enabled("cpu"):
        return layer._conv_forward(inputs, weight, bias)
    outputs = _Derivative.apply(_OUTPUTS, layer, inputs, weight, None)
    return outputs if bias is None else outputs + bias[:, None, None]


class _Derivative(torch.autograd.Function):
    """`(convolution(inputs, weight) * outputs).sum()` is linear in each of the three. This is its derivative by the one
    that is `wanted`, of which only the shape is read. So its own derivatives are of the same kind.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(wanted: int, layer: Any, inputs: Tensor, weight: Tensor, outputs: Tensor | None) -> Tensor:
        geometry = layer.stride, layer.padding, layer.dilation
        if wanted == _OUTPUTS:
            return functional.conv2d(inputs, weight, None, *geometry, layer.groups)
        chosen = [wanted == _INPUTS, wanted == _WEIGHT, False]
        backward = torch.ops.aten.convolution_backward
        return backward(outputs, inputs, weight, None, *geometry, False, [0, 0], layer.groups, chosen)[wanted]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.wanted, ctx.layer, *tensors = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = list(ctx.saved_tensors)
        tensors[ctx.wanted] = gradient

        def by(place: int) -> Tensor | None:
            if place == ctx.wanted or not ctx.needs_input_grad[2 + place]:
                return None
            # Detached, or the graph would reach all that made the one whose values are not read.
            return _Derivative.apply(
                place, ctx.layer, *(t.detach() if i == place else t for i, t in enumerate(tensors))
            )

        return None, None, by(_INPUTS), by(_WEIGHT), by(_OUTPUTS)
