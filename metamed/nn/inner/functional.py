"""Running a module with other parameters, without touching the module or copying its weights."""

from collections.abc import Mapping
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from metamed.nn.frozen import Frozen, is_frozen, outside_frozen
from metamed.nn.inner.layers import STAND_INS, stand_in_hook
from metamed.nn.inner.norms import SupportNorm
from tasksets.common.errors import InputError

# timm's and transformers' switches. Under a second derivative checkpointing saves no memory, so they are turned off.
_CHECKPOINTING = {"grad_checkpointing", "gradient_checkpointing"}
_CUDNN_SWITCH = RLock()  # It is global, so one thread would undo another's.


def call(
    module: nn.Module,
    parameters: Mapping[str, Tensor],
    inputs: Tensor,
    moments: dict[str, Tensor] | None = None,
    running: bool = False,
) -> Tensor:
    """`module(inputs)`, with `parameters` in place of its own parameters of those names.

    `torch.func.functional_call` swaps parameters in and back out. That is wrong if threads share the module, or if
    activation checkpointing runs a part again later. So here a copy of the layers, without their tensors, gets them.

    Args:
        moments: For batch norms, which never update their running statistics here. Give an empty dict with the support
            set, and they put its means and variances in. Give that dict with the queries, and they normalise by it.
        running: Normalise by the running statistics, as frozen batch norms always do.
    """
    swaps = {id(module.get_parameter(name)): each for name, each in parameters.items()}
    copy = _skeleton(module, "", swaps, {} if moments is None else moments, running)
    layers = outside_frozen(module) if inputs.is_cuda and torch.is_grad_enabled() else ()
    if any(isinstance(layer, nn.RNNBase) for layer in layers):
        # cuDNN's recurrent layers have no second derivative, and in eval mode not even a first.
        with _CUDNN_SWITCH, torch.backends.cudnn.flags(enabled=False):
            return copy(inputs)
    return copy(inputs)


def _skeleton(module: Any, name: str, swaps: dict[int, Tensor], moments: dict[str, Tensor], running: bool) -> Any:
    """A copy of the module's layers, and of none of its tensors.

    `swaps` has the new parameters, by the `id` of those that they replace.
    """
    if module is None or isinstance(module, Frozen):
        return module
    running = running or is_frozen(module)
    copy: Any = object.__new__(STAND_INS.get(type(module), type(module)))
    attributes = vars(copy)
    attributes |= {key: each.copy() if type(each) in (dict, list) else each for key, each in vars(module).items()}
    attributes |= dict.fromkeys(_CHECKPOINTING & attributes.keys(), False)
    for key, child in module._modules.items():
        copy._modules[key] = _skeleton(child, f"{name}{key}.", swaps, moments, running)
    for key, each in module._parameters.items():
        copy._parameters[key] = swaps.get(id(each), each)
    attributes["_forward_pre_hooks"] = {key: stand_in_hook(hook) for key, hook in module._forward_pre_hooks.items()}
    if module._parameters and not running and torch.is_grad_enabled() and not _in_autograd_function():
        copy._forward_pre_hooks[-1] = _refuse_reentrant
    if not isinstance(copy, _BatchNorm):
        return copy
    return copy.eval() if running and copy.track_running_stats else SupportNorm(copy, name, moments)


def _in_autograd_function() -> bool:
    """Unlike `no_grad`, an `autograd.Function`, such as a reentrant checkpoint, turns off forward derivatives."""
    return not torch._C._is_fwd_grad_enabled()


def _refuse_reentrant(*_: object) -> None:
    if _in_autograd_function() and not torch.is_grad_enabled():
        raise InputError(
            "The encoder uses reentrant activation checkpointing, which hides its layers from the inner loop. "
            "Pass use_reentrant=False, or turn it off and give the learner recompute=True."
        )
