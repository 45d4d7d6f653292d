"""Running a module with other parameters, without touching the module or copying its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import RLock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from metamed.nn.frozen import Frozen, is_frozen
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
    skeleton = _Skeleton(swaps, {} if moments is None else moments)
    copy = skeleton.copy(module, "", running)
    if skeleton.is_recurrent and inputs.is_cuda and torch.is_grad_enabled():
        # cuDNN's recurrent layers have no second derivative, and in eval mode not even a first.
        with _CUDNN_SWITCH, torch.backends.cudnn.flags(enabled=False):
            return copy(inputs)
    return copy(inputs)


@dataclass
class _Skeleton:
    """Copies modules, and none of their tensors. `swaps` has the new parameters, by the `id` of those they replace."""

    swaps: dict[int, Tensor]
    moments: dict[str, Tensor]
    is_recurrent: bool = False

    def copy(self, module: nn.Module, name: str, running: bool) -> nn.Module:
        if isinstance(module, Frozen):
            return module
        running = running or is_frozen(module)
        self.is_recurrent |= isinstance(module, nn.RNNBase)
        copy: Any = object.__new__(STAND_INS.get(type(module), type(module)))
        vars(copy).update({k: each.copy() if type(each) in (dict, list) else each for k, each in vars(module).items()})
        vars(copy).update(dict.fromkeys(_CHECKPOINTING & vars(copy).keys(), False))
        for key, child in module._modules.items():
            copy._modules[key] = None if child is None else self.copy(child, f"{name}{key}.", running)
        for key, each in module._parameters.items():
            copy._parameters[key] = self.swaps.get(id(each), each)
        copy._forward_pre_hooks = {key: stand_in_hook(hook) for key, hook in module._forward_pre_hooks.items()}
        if module._parameters and not running and torch.is_grad_enabled() and not _in_autograd_function():
            copy._forward_pre_hooks[-1] = _refuse_reentrant
        if not isinstance(copy, _BatchNorm):
            return copy
        return copy.eval() if running and copy.track_running_stats else SupportNorm(copy, name, self.moments)


def _in_autograd_function() -> bool:
    """Unlike `no_grad`, an `autograd.Function`, such as a reentrant checkpoint, turns off forward derivatives."""
    return not torch._C._is_fwd_grad_enabled()


def _refuse_reentrant(*_: object) -> None:
    if _in_autograd_function() and not torch.is_grad_enabled():
        raise InputError(
            "The encoder uses reentrant activation checkpointing, which hides its layers from the inner loop. "
            "Pass use_reentrant=False, or turn it off and give the learner recompute=True."
        )
