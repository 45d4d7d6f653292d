"""Parts of a module that do not train."""

from collections.abc import Iterator
from typing import Self

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class Frozen(nn.Module):
    """A network that never changes: no gradients, always in eval mode, and shared by copies."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def is_frozen(module: nn.Module) -> bool:
    """Whether it has parameters, and none of them is trained."""
    return not any(each.requires_grad for each in module.parameters()) and any(True for _ in module.parameters())


def live_norms(module: nn.Module, frozen: bool = False) -> Iterator[_BatchNorm]:
    """The batch norms whose moments follow the data: all but those of a frozen part that have running ones."""
    frozen = frozen or is_frozen(module)
    if isinstance(module, _BatchNorm) and not (frozen and module.track_running_stats):
        yield module
    for child in () if isinstance(module, Frozen) else module.children():
        yield from live_norms(child, frozen)


def outside_frozen(module: nn.Module) -> Iterator[nn.Module]:
    """The module and all its parts, without looking inside a `Frozen` one."""
    yield module
    if not isinstance(module, Frozen):
        for child in module.children():
            yield from outside_frozen(child)
