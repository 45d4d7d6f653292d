"""Running a module with other parameters: the one safe way, which leaves the module itself untouched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm

from metamed.core.modules import Frozen, is_frozen
from metamed.encoders.pictures.convnets import moments_of, normalised
from metamed.learners.optimization.inner.derivatives import under_vmap
from metamed.learners.optimization.inner.kernels import STAND_INS, PlainWeightNorm
from tasksets.common.errors import InputError

# timm's and transformers' switches. Under a second derivative checkpointing saves no memory, so they are turned off.
_CHECKPOINTING = {"grad_checkpointing", "gradient_checkpointing"}


def call(
    module: nn.Module,
    parameters: Mapping[str, Tensor],
    inputs: Tensor,
    moments: dict[str, Tensor] | None = None,
    running: bool = False,
) -> Tensor:
    """`module(inputs)`, with `parameters` in place of its own.

    Batch norms use the inputs' own moments if `moments` is None. Otherwise they use those in it, and add the inputs'
    where it has none. For a frozen norm, or for all with `running`, the running moments stand in for the inputs'.

    `functional_call` swaps parameters in and back out. That is wrong if threads share the module, or if activation
    checkpointing runs a part again later. So a copy of the module's skeleton gets them for good.
    """
    skeleton = _Skeleton({id(module.get_parameter(name)): each for name, each in parameters.items()}, moments)
    twin = skeleton.of(module, "", running)
    with PlainWeightNorm() if skeleton.has_weight_norm else nullcontext():
        outputs = twin(inputs)
    skeleton.finished.append(True)
    return outputs


class _Skeleton:
    """Copies modules, and none of their tensors. `swaps` has the new parameters, by the `id` of those they replace."""

    def __init__(self, swaps: dict[int, Tensor], moments: dict[str, Tensor] | None) -> None:
        self.swaps, self.moments, self.finished = swaps, moments, list[bool]()
        self.has_weight_norm = False

    def of(self, module: nn.Module, name: str, frozen: bool) -> nn.Module:
        if isinstance(module, Frozen):
            return module
        frozen = frozen or is_frozen(module)
        parts = (module, *module._forward_pre_hooks.values())
        self.has_weight_norm |= any(type(each).__name__.endswith("WeightNorm") for each in parts)
        twin: nn.Module
        if isinstance(module, _BatchNorm):
            twin = _SupportNorm(module, name, self.moments, frozen and module.track_running_stats, self.finished)
        else:
            twin = object.__new__(STAND_INS.get(type(module), type(module)))
            twin.__dict__.update(
                {k: each.copy() if type(each) in (dict, list) else each for k, each in vars(module).items()}
            )
            twin.__dict__.update(dict.fromkeys(_CHECKPOINTING & vars(twin).keys(), False))
            for key, child in module._modules.items():
                twin._modules[key] = None if child is None else self.of(child, f"{name}{key}.", frozen)
        for key, each in twin._parameters.items():
            twin._parameters[key] = self.swaps.get(id(each), each)  # type: ignore[assignment]
        if twin._parameters and not frozen and torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled():
            twin._forward_pre_hooks = twin._forward_pre_hooks | {-1: _refuse_reentrant}
        return twin


def _refuse_reentrant(*_: object) -> None:
    """Inside an `autograd.Function`, as a reentrant checkpoint is, torch turns off forward derivatives too."""
    if not torch.is_grad_enabled() and not torch._C._is_fwd_grad_enabled():
        raise InputError(
            "The encoder uses reentrant activation checkpointing, which hides its layers from the inner loop. "
            "Pass use_reentrant=False, or turn it off and give the learner recompute=True."
        )


class _SupportNorm(nn.Module):
    """A batch norm whose moments are the support set's, for the queries too (Bronskill et al., 2020)."""

    def __init__(
        self, norm: _BatchNorm, name: str, moments: dict[str, Tensor] | None, frozen: bool, finished: list[bool]
    ) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.name, self.moments, self.finished = name, moments, finished
        self.running: Any = [norm.running_mean, norm.running_var] if frozen else None
        self.measured: list[bool] = []  # For each call, whether it took the moments from its own inputs.
        # timm joins some norms with what follows them.
        self.drop, self.act = (getattr(norm, part, None) for part in ("drop", "act"))

    def moments_for(self, measure: Callable[[], Tensor], count: int = 0) -> Tensor:
        """The mean and variance `[2, channels]` to normalise by. `measure` gives the inputs' own."""
        measure = partial(torch.stack, self.running) if self.running else measure
        if self.moments is None:
            return measure()
        if self.finished:  # A checkpoint is running the call again, which must do just as it did.
            if len(self.measured) > 1:
                raise InputError("The encoder uses one batch norm twice under activation checkpointing. Turn that off.")
            return measure() if self.measured[0] else self.moments[f"{self.name}0"]
        key = f"{self.name}{len(self.measured)}"
        self.measured.append(key not in self.moments)
        if self.measured[-1]:
            self.moments[key] = measure()
        return self.moments[key]

    def forward(self, x: Tensor) -> Tensor:
        if self.moments is None and not self.running and not under_vmap():
            x = functional.batch_norm(x, None, None, self.weight, self.bias, training=True, eps=self.eps)
        else:
            x = normalised(x, self.moments_for(partial(moments_of, x)), self)
        for layer in (self.drop, self.act):
            x = x if layer is None else layer(x)
        return x


@contextmanager
def twice_differentiable(module: nn.Module) -> Iterator[None]:
    """Avoid the fused attention and recurrent kernels, which have no second derivative.

    These switches are global, so they are left alone where no meta-gradient is wanted, as in prediction.
    """
    with ExitStack() as stack:
        if torch.is_grad_enabled():
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if any(isinstance(part, nn.RNNBase) for part in module.modules()):
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        yield
