"""Inner gradients written out, for a head under cross-entropy and for plain linear layers.

With such small layers autograd's bookkeeping takes longer than the arithmetic. These are ordinary operations, so the
meta-gradient passes through them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from metamed.encoders.pictures.network import Network
from metamed.learners.optimization.inner.derivatives import Parameters, PullBack
from metamed.learners.optimization.inner.kernels import positive

Layers = dict[str, nn.Module]  # By the prefix of their parameters' names.


def plain_layers(encoder: nn.Module, inputs: Tensor) -> Layers:
    """The layers of a user's `nn.Sequential` that starts with a linear one, and only calls them in turn. Or none."""
    if type(encoder) is not Network or type(encoder.network) is not nn.Sequential:
        return {}
    first = next(iter(encoder.network), None)
    if type(first) is not nn.Linear or inputs.shape[1:] != (first.in_features,):
        return {}
    named = zip(encoder.network._modules, encoder.network, strict=True)  # `named_children` leaves out repeats.
    layers = {f"encoder.network.{name}.": layer for name, layer in named}
    tied = len(list(encoder.named_parameters(remove_duplicate=False))) > len(list(encoder.parameters()))
    return {} if tied or any(map(_altered, [encoder, encoder.network, *layers.values()])) else layers


def _altered(part: nn.Module) -> bool:
    hooks = part._forward_hooks, part._forward_pre_hooks, part._backward_hooks, part._backward_pre_hooks
    return any(hooks) or "forward" in vars(part)


def is_dense(layers: Layers) -> bool:
    """Whether `through_layers` serves them."""
    return bool(layers) and all(type(each) in (nn.Linear, nn.ReLU) for each in layers.values())


def through_layers(layers: Layers, inputs: Any, parameters: Parameters) -> tuple[Tensor, PullBack]:
    """What `linearised` gives for the layers' output, as a function of those weights that are in `parameters`.

    `inputs` of None stand for an identity matrix.
    """
    tape: list[tuple[str, Any, Tensor | None]] = []  # A linear layer's inputs and weight, or a ReLU's mask.
    for prefix, layer in layers.items():
        if isinstance(layer, nn.Linear):
            weight, bias = (parameters.get(prefix + name, getattr(layer, name)) for name in ("weight", "bias"))
            tape.append((prefix, inputs, weight))
            inputs = weight.T if inputs is None else inputs @ weight.T
            inputs = inputs if bias is None else inputs + bias
        else:
            tape.append((prefix, mask := positive(inputs), None))
            inputs = inputs * mask

    def pull_back(gradient: Tensor) -> Parameters:
        found: Parameters = {}
        for prefix, kept, weight in reversed(tape):
            if f"{prefix}weight" in parameters:
                found[f"{prefix}weight"] = gradient.T if kept is None else gradient.T @ kept
            if f"{prefix}bias" in parameters:
                found[f"{prefix}bias"] = gradient.sum(dim=0)
            if len(found) == len(parameters):
                break
            gradient = gradient * kept if weight is None else gradient @ weight
        return found

    return inputs, pull_back


def through_head(aims: Tensor) -> Callable[[Parameters], Parameters]:
    """The gradients of `-(aims * scores.log_softmax(dim=1)).sum()` by the "features" and the "head" that score them."""
    mass = aims.sum(dim=1, keepdim=True)
    ones = torch.ones_like(mass)

    def gradients(given: Parameters) -> Parameters:
        features, head = torch.cat([given["features"], ones], dim=1), given["head"]
        by_scores = (features @ head.T).softmax(dim=1) * mass - aims
        return {"features": by_scores @ head[:, :-1], "head": by_scores.T @ features}

    return gradients
