"""Which modules `torch.func` can transform. This is read from their types, and never found by trial."""

from typing import TypeVar

from torch import nn

M = TypeVar("M", bound=type[nn.Module])

_STACKABLE: set[type[nn.Module]] = {
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Flatten, nn.Unflatten),
    *(nn.Linear, nn.Conv1d, nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid),
    *(nn.LayerNorm, nn.BatchNorm1d, nn.BatchNorm2d),
}


def stackable(module_class: M) -> M:
    """Declare that a class's `forward` is a pure function of its parameters and inputs, which `torch.vmap` can run.

    It must draw no random numbers, change no attribute, and not branch on a tensor's values. It may call its child
    modules, which are judged by their own types. A subclass does not inherit the declaration.
    """
    _STACKABLE.add(module_class)
    return module_class
