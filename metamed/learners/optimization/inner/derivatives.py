"""Inner gradients. They can be differentiated again unless they are taken under `no_grad`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import CheckpointError, checkpoint

from tasksets.common.errors import InputError

Parameters = dict[str, Tensor]
Objective = Callable[[Parameters], Tensor]
PullBack = Callable[[Tensor], Parameters]


def under_vmap() -> bool:
    """Or under another of `torch.func`'s transforms."""
    return torch._C._are_functorch_transforms_active()


def linearised(function: Objective, parameters: Parameters) -> tuple[Tensor, PullBack]:
    """The function's value, and the map from a gradient by that value to the gradients by the parameters."""
    # Only torch.func works under vmap and in inference mode. Elsewhere autograd is quicker, and can be checkpointed.
    if under_vmap() or torch.is_inference_mode_enabled():
        value, pull = torch.func.vjp(function, parameters)[:2]
        return value, lambda gradient: pull(gradient)[0]
    tracked = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, so that no gradient flows into one of them through another that was computed from it.
        own = {
            name: each.view_as(each) if tracked and each.requires_grad else each.detach().requires_grad_()
            for name, each in parameters.items()
        }
        value = function(own)

    def pull_back(gradient: Tensor) -> Parameters:
        keeping = {"retain_graph": tracked, "create_graph": torch.is_grad_enabled()}
        try:
            found = torch.autograd.grad(value, list(own.values()), gradient, materialize_grads=True, **keeping)
        except CheckpointError as error:  # Its second run picks fused attention, which has no second derivative.
            raise InputError(
                "The encoder's activation checkpointing cannot be differentiated twice. "
                "Turn it off, and give the learner recompute=True."
            ) from error
        return dict(zip(own, found, strict=True))

    return value if tracked else value.detach(), pull_back


def gradients(objective: Objective, parameters: Parameters, factor: float, recompute: bool = False) -> Parameters:
    """The gradients times `factor`. With `recompute` their graph keeps no activations, and computes them again."""
    if recompute and torch.is_grad_enabled():
        return checkpoint(gradients, objective, parameters, factor, use_reentrant=False)
    value, pull_back = linearised(objective, parameters)
    return pull_back(torch.full_like(value, factor))
