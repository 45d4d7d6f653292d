"""Layers with the values of torch's, and with second derivatives that are right and quick.

torch finds a convolution's second derivative by a kernel as large as the picture, and for stacked episodes one at a
time. Under vmap that of its layer norm is wrong, as that of its weight norm always is (torch 2.14).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.nn.utils.weight_norm import WeightNorm

_INPUTS, _WEIGHT, _OUTPUTS = range(3)


class _Conv2d(nn.Conv2d):
    def forward(self, inputs: Tensor) -> Tensor:
        is_usual = inputs.ndim == 4 and self.padding_mode == "zeros" and not isinstance(self.padding, str)
        if not is_usual or not _is_differentiated_in_full(inputs):
            return super().forward(inputs)
        outputs = _Convolution.apply(_OUTPUTS, self, inputs, self.weight, None)
        return outputs if self.bias is None else outputs + self.bias[:, None, None]


class _ReLU(nn.ReLU):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.inplace or not inputs.is_cpu or not torch.is_grad_enabled():
            return super().forward(inputs)
        return inputs * inputs.detach().sign().clamp(min=0)  # Multiplying by booleans would be slower.


class _LayerNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        if not _is_differentiated_in_full(inputs):
            return super().forward(inputs)
        axes = list(range(-len(self.normalized_shape), 0))
        centred = inputs - inputs.mean(dim=axes, keepdim=True)
        outputs = centred * ((centred * centred).mean(dim=axes, keepdim=True) + self.eps).rsqrt()
        return outputs * (1 if self.weight is None else self.weight) + (0 if self.bias is None else self.bias)


class _WeightNorm(nn.Module):
    dim: int

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return _with_length(direction, length, self.dim)


class _WeightNormHook(WeightNorm):
    def compute_weight(self, module: Any) -> Tensor:
        return _with_length(module._parameters[f"{self.name}_v"], module._parameters[f"{self.name}_g"], self.dim)


# torch does not export the class of this parametrisation.
_normed_layer: Any = parametrizations.weight_norm(nn.LayerNorm(1))
STAND_INS: dict[type, type] = {
    nn.Conv2d: _Conv2d,
    nn.ReLU: _ReLU,
    nn.LayerNorm: _LayerNorm,
    type(_normed_layer.parametrizations.weight[0]): _WeightNorm,
}


def stand_in_hook(hook: Any) -> Any:
    """The forward pre-hook to use in place of this one. torch's older weight norm is such a hook."""
    return _WeightNormHook(hook.name, hook.dim) if type(hook) is WeightNorm else hook


def _with_length(direction: Tensor, length: Tensor, axis: int) -> Tensor:
    return direction * (length / torch.norm_except_dim(direction, 2, axis))


def _is_differentiated_in_full(inputs: Tensor) -> bool:
    """Whether gradients are on and autocast is off. Autocast has rules for torch's own layers alone."""
    return torch.is_grad_enabled() and not torch.is_autocast_enabled(inputs.device.type)


class _Convolution(torch.autograd.Function):
    """A convolution, or its gradient by its inputs or by its weight.

    `(convolution(inputs, weight) * outputs).sum()` is linear in each of the three. This is its derivative by the one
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

        def by(index: int) -> Tensor | None:
            if index == ctx.wanted or not ctx.needs_input_grad[2 + index]:
                return None
            # Detached, or the graph would reach all that made a tensor whose values are not read.
            unread = None if index == _OUTPUTS else tensors[index].detach()
            return _Convolution.apply(index, ctx.layer, *tensors[:index], unread, *tensors[index + 1 :])

        return None, None, by(_INPUTS), by(_WEIGHT), by(_OUTPUTS)
