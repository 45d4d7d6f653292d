"""Gradient descent whose result can be differentiated by the parameters that it started from."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointError, checkpoint

from tasksets.common.errors import InputError

Parameters = dict[str, Tensor]
Loss = Callable[[Parameters], Tensor]
Gradient = Callable[[Parameters], Parameters]


def trajectory(
    losses: Iterable[Loss],
    parameters: Parameters,
    lr: float,
    *,
    first_order: bool = False,
    precondition: Callable[[Parameters, Parameters, int], Parameters] | None = None,
    grad: Callable[[Loss], Gradient] = torch.func.grad,
) -> Iterator[Parameters]:
    """The parameters after each of MAML's inner steps (Finn et al., 2017).

    Args:
        losses: For each step, the support set's loss as a function of the parameters.
        first_order: Treat the gradients as constants.
        precondition: `precondition(gradients, parameters, step)` returns the gradients to follow instead.
        grad: Makes the gradient's function from the loss's. See `autograd` for the alternative.
    """
    second_order = torch.is_grad_enabled() and not first_order
    for step, loss in enumerate(losses):
        # Fused attention has no second derivative.
        differentiable = sdpa_kernel(SDPBackend.MATH)(loss) if second_order else loss
        with torch.set_grad_enabled(second_order):
            gradients = grad(differentiable)(parameters)
        if precondition:
            gradients = precondition(gradients, parameters, step)
        parameters = {name: each.add(gradients[name], alpha=-lr) for name, each in parameters.items()}
        yield parameters


def descend(loss: Loss, parameters: Parameters, steps: int, lr: float, **options: Any) -> Parameters:
    """The parameters after `steps` steps of gradient descent on the loss. The options are those of `trajectory`."""
    for stepped in trajectory([loss] * steps, parameters, lr, **options):
        parameters = stepped
    return parameters


def autograd(loss: Loss, recompute: bool = False) -> Gradient:
    """What `torch.func.grad(loss)` returns, computed by `torch.autograd`.

    It cannot run under `vmap`. In return it takes networks that `torch.func` refuses, such as those with activation
    checkpointing or a spectral norm. With `recompute`, the result's graph keeps no activations.
    """

    def gradient(parameters: Parameters) -> Parameters:
        tracked = torch.is_grad_enabled()
        with torch.enable_grad():
            # Views, so that no gradient flows into one of them through another that was computed from it.
            own = {
                name: each.view_as(each) if tracked and each.requires_grad else each.detach().requires_grad_()
                for name, each in parameters.items()
            }
            value = loss(own)
        try:
            found = torch.autograd.grad(value, list(own.values()), create_graph=tracked, materialize_grads=True)
        except CheckpointError as error:  # Its second run has picked fused attention.
            raise InputError(
                "The encoder's activation checkpointing cannot be differentiated twice. "
                "Turn it off, and give the learner recompute=True."
            ) from error
        return dict(zip(own, found, strict=True))

    if torch.is_inference_mode_enabled():  # There autograd records nothing.
        return torch.func.grad(loss)
    if recompute and torch.is_grad_enabled():
        return partial(checkpoint, gradient, use_reentrant=False, determinism_check="none")
    return gradient
