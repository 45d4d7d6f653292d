"""Running a module with other parameters: the one safe way, which leaves the module itself untouched."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm

from metamed.core.modules import Frozen
from metamed.encoders.pictures.convnets import moments_of, normalised
from metamed.learners.optimization.inner.derivatives import under_vmap
from metamed.learners.optimization.inner.kernels import STAND_INS


def call(
    module: nn.Module, parameters: Mapping[str, Tensor], inputs: Tensor, moments: dict[str, Tensor] | None = None
) -> Tensor:
    """`module(inputs)`, with `parameters` in place of its own.

    Batch norms use the inputs' own moments if `moments` is None. Otherwise they use those in it, and add the inputs'
    where it has none.

    `functional_call` swaps parameters in place, which gives wrong answers if threads share the module. So it gets a
    copy of the module's skeleton, which shares every tensor.
    """
    return torch.func.functional_call(_skeleton(module, "", moments), dict(parameters), (inputs,))


def _skeleton(module: nn.Module, name: str, moments: dict[str, Tensor] | None) -> nn.Module:
    if isinstance(module, Frozen):
        return module
    if isinstance(module, _BatchNorm):
        return _SupportNorm(module, name, moments)
    twin: nn.Module = object.__new__(STAND_INS.get(type(module), type(module)))
    vars(twin).update({key: each.copy() if type(each) in (dict, list) else each for key, each in vars(module).items()})
    for key, child in module._modules.items():
        twin._modules[key] = None if child is None else _skeleton(child, f"{name}{key}.", moments)
    return twin


class _SupportNorm(nn.Module):
    """A batch norm whose moments are the support set's, for the queries too (Bronskill et al., 2020)."""

    def __init__(self, norm: _BatchNorm, name: str, moments: dict[str, Tensor] | None) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.name, self.moments, self.calls = name, moments, 0
        # timm joins some norms with what follows them.
        self.drop, self.act = (getattr(norm, part, None) for part in ("drop", "act"))

    def moments_for(self, measure: Callable[[], Tensor], count: int = 0) -> Tensor:
        """The mean and variance `[2, channels]` to normalise by. `measure` gives the inputs' own."""
        if self.moments is None:
            return measure()
        key, self.calls = f"{self.name}{self.calls}", self.calls + 1
        if key not in self.moments:
            self.moments[key] = measure()
        return self.moments[key]

    def forward(self, x: Tensor) -> Tensor:
        if self.moments is None and not under_vmap():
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
