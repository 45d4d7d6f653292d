"""Layers with the same values and derivatives as torch's, whose second derivatives are quicker on a CPU.

For a convolution torch finds one by a kernel as large as the picture. For pooling and ReLU it keeps the inputs, and
adds zeros to their gradient. And under vmap, the second derivatives of its fused norms are wrong, as that of its weight
norm always is (torch 2.14).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from metamed.learners.optimization.inner.derivatives import under_vmap

_INPUTS, _WEIGHT, _OUTPUTS = range(3)


class _Conv2d(nn.Conv2d):
    def _conv_forward(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _gains(inputs) or self.padding_mode != "zeros" or isinstance(self.padding, str) or inputs.ndim != 4:
            return super()._conv_forward(inputs, weight, bias)
        outputs = _Convolution.apply(_OUTPUTS, self, inputs, weight, None)
        return outputs if bias is None else outputs + bias[:, None, None]


class _MaxPool2d(nn.MaxPool2d):
    def forward(self, inputs: Tensor) -> Any:
        if not _gains(inputs) or self.return_indices or inputs.ndim != 4:
            return super().forward(inputs)
        return _Pool.apply(inputs, (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode))[0]


class _ReLU(nn.ReLU):
    def forward(self, inputs: Tensor) -> Tensor:
        if not _gains(inputs) or self.inplace:
            return super().forward(inputs)
        return inputs * positive(inputs)


class _LayerNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        if not under_vmap():
            return super().forward(inputs)
        axes = list(range(-len(self.normalized_shape), 0))
        centred = inputs - inputs.mean(dim=axes, keepdim=True)
        outputs = centred * ((centred * centred).mean(dim=axes, keepdim=True) + self.eps).rsqrt()
        return outputs * (1 if self.weight is None else self.weight) + (0 if self.bias is None else self.bias)


STAND_INS: dict[type, type] = {each.__bases__[0]: each for each in (_Conv2d, _MaxPool2d, _ReLU, _LayerNorm)}


class PlainWeightNorm(TorchFunctionMode):
    """Within it, a weight norm is written out, since torch's second derivative takes the norm for a constant."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch._weight_norm:
            return function(*args, **kwargs or {})
        direction, length, axis = args
        return direction * (length / torch.norm_except_dim(direction, 2, axis))


def positive(inputs: Tensor) -> Tensor:
    """1 where they are above 0, and otherwise 0. Multiplying by booleans would be slower."""
    return inputs.detach().sign().clamp(min=0)


def _gains(inputs: Tensor) -> bool:
    return inputs.is_cpu and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


class _Convolution(torch.autograd.Function):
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
        ctx.save_for_backward(*tensors[:2], tensors[2] if any(ctx.needs_input_grad[2:4]) else None)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = list(ctx.saved_tensors)
        tensors[ctx.wanted] = gradient

        def by(place: int) -> Tensor | None:
            if place == ctx.wanted or not ctx.needs_input_grad[2 + place]:
                return None
            # Detached, or the graph would reach all that made a tensor whose values are not read.
            unread = None if place == _OUTPUTS else tensors[place].detach()
            return _Convolution.apply(place, ctx.layer, *tensors[:place], unread, *tensors[place + 1 :])

        return None, None, by(_INPUTS), by(_WEIGHT), by(_OUTPUTS)


class _Pool(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, geometry: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        return functional.max_pool2d_with_indices(maps, *geometry)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.size = inputs[0].shape[2:]
        ctx.save_for_backward(output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, _: None) -> tuple[Tensor | None, None]:
        if gradient is None:
            return None, None
        # Channels last, as Conv-4 has them. Scattering is linear, and its derivative is a gather.
        values, places = (each.flatten(2).mT for each in (gradient, *ctx.saved_tensors))
        spread = values.new_zeros(len(values), ctx.size.numel(), values.shape[2]).scatter_add_(1, places, values)
        return spread.mT.unflatten(2, ctx.size), None
