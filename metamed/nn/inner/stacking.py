"""Which modules `torch.func` can transform. This is read from their types, and never found by trial."""

from typing import TypeVar

from torch import nn

from metamed.nn.frozen import Frozen, outside_frozen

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


def convolves_on_a_cpu(module: nn.Module) -> bool:
    """Whether it has convolutions on a CPU, where `torch.func` only makes them slower."""
    return any(isinstance(part, nn.Conv1d | nn.Conv2d) and part.weight.is_cpu for part in outside_frozen(module))


def is_stackable(module: nn.Module) -> bool:
    """Whether it is made only of torch's common layers and of classes that are declared `stackable`, without hooks.

    Batch norms count, since under `call` they keep no running statistics.
    """
    if isinstance(module, Frozen):
        return True
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    is_altered = any(hooks) or "forward" in vars(module)
    return type(module) in _STACKABLE and not is_altered and all(map(is_stackable, module.children()))
