"""The kinds of torch module that learners and encoders are made of, and how they are copied and run."""

import copy
import inspect
import os
import zlib
from abc import ABCMeta
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from metamed.core.randomness import PrivateDraws
from metamed.core.registry import Registry
from metamed.nn.fitted import Fitted
from metamed.nn.frozen import Frozen, is_frozen, live_norms, outside_frozen
from tasksets.common.errors import InputError

M = TypeVar("M", bound=nn.Module)


class RandomlyInitialised(nn.Sequential):
    """Layers that a constructor fills with random weights, before any verb's seed is known. See `follow_seed`."""

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        self.drawn: int | None = checksum(self.state_dict().values())


class _ComponentType(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        component = super().__call__(*args, **kwargs)
        component.after_construction()
        return component

    def __dir__(cls) -> list[str]:
        """Leaves out what every torch module has, which would be a thousand lines of `help`."""
        return sorted({*super().__dir__()} - {*dir(nn.Module)} | {"__init__", "forward"})


class Component(nn.Module, metaclass=_ComponentType):
    """A learner or an encoder.

    Attributes:
        settings: Its constructor's arguments, from which a model file builds it again. Assigning to an attribute with
            the name of one changes that setting too.
    """

    registry: ClassVar[Registry]
    settings: dict[str, Any]
    _setting_names: frozenset[str] = frozenset()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        bound = signature.bind_partial(part, *args, **kwargs)
        bound.apply_defaults()
        part.settings = {}
        for name, value in list(bound.arguments.items())[1:]:
            is_options = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            part.settings.update(value if is_options else {name: value})
        return part

    def after_construction(self) -> None:
        """Runs once the constructors of all subclasses have."""
        # A subclass may pass `**options` on, and then only its bases name them.
        constructors = (base.__init__ for base in type(self).__mro__ if issubclass(base, Component))
        self._setting_names = frozenset(name for each in constructors for name in inspect.signature(each).parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._setting_names and not isinstance(value, nn.Module | Tensor):
            self.change_setting(name, value)
        super().__setattr__(name, value)

    def change_setting(self, name: str, value: Any) -> None:
        """Record a value that is assigned after construction, so that a model file has the one in use."""
        if name in self.settings:
            self.settings[name] = value

    def __repr__(self) -> str:
        shown = {name: value for name, value in self.settings.items() if name != "recipe"}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(nn.Module)})

    @property
    def name(self) -> str:
        return self.registry.name_of(self) or type(self).__name__

    def train(self, mode: bool = True) -> Self:
        """Parts that their owner has frozen stay in eval mode, so that their running statistics are frozen too."""
        super().train(mode)
        for part in outside_frozen(self) if mode and not is_frozen(self) else ():
            if is_frozen(part):
                part.eval()
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        probe = torch.empty(0, device=device_of(self), dtype=next(self.parameters(), torch.empty(0)).dtype)
        if fn(probe) is not probe:
            self.unshare()
        return super()._apply(fn, recurse)

    def unshare(self) -> None:
        """Take a copy of frozen networks that are about to be moved, cast or overwritten, as others may hold them."""
        for name, child in self.named_children():
            if isinstance(child, Frozen):
                setattr(self, name, type(child)(copy.deepcopy(child.network)))


def clone(module: M, device: torch.device | None = None, sharing: Iterable[object] = ()) -> M:
    """An independent copy, which shares only what never changes, and whatever is in `sharing`."""
    moves = device is not None and device != device_of(module)
    shared = list(sharing)
    for part in () if moves else outside_frozen(module):
        if isinstance(part, Frozen):
            shared.append(part)
        elif isinstance(part, Fitted):
            shared += [part.metadata, *part.buffers(recurse=False)]
    # Weight norms and pruning leave a computed weight on their layer, which `deepcopy` refuses. Each call renews it.
    held = (each for part in outside_frozen(module) for each in vars(part).values())
    computed = {id(each): each.detach() for each in held if isinstance(each, Tensor) and not each.is_leaf}
    duplicate = copy.deepcopy(module, computed | {id(each): each for each in shared})
    return duplicate.to(device) if moves else duplicate


def follow_seed(module: M, seed: int) -> M:
    """Draw its `RandomlyInitialised` layers again from the seed, unless they have since been frozen or changed."""
    with PrivateDraws(seed):
        for part in outside_frozen(module):
            if isinstance(part, RandomlyInitialised) and part.drawn == checksum(part.state_dict().values()):
                part.drawn = None
                for layer in part.modules():
                    if isinstance(layer, nn.Conv2d | nn.BatchNorm2d) and not is_frozen(layer):
                        layer.reset_parameters()
    return module


def checksum(tensors: Iterable[Tensor]) -> int:
    """Of their values, on whichever device they are."""
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.detach().cpu().float().contiguous().numpy().data, total)
    return total


def measure_norms(module: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replace the running moments of its `live_norms` by those of these batches."""
    norms = nn.ModuleList(live_norms(module))
    norms.forward = module.__call__
    with evaluating(module):
        torch.optim.swa_utils.update_bn(batches, norms)


def trained_tensors(module: nn.Module) -> dict[str, Tensor]:
    """What a training step can change: trainable parameters, and running statistics."""
    running = {
        id(buffer)
        for part in outside_frozen(module)
        if not isinstance(part, Fitted)
        for buffer in part.buffers(recurse=False)
    }
    return {name: value for name, value in module.named_parameters() if value.requires_grad} | {
        name: value for name, value in module.named_buffers() if id(value) in running
    }


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), next(module.buffers(), torch.empty(0))).device


def own_gpu() -> torch.device:
    """Under `torchrun` each process has its own, or they take turns if there are too few."""
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda")
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % max(1, torch.cuda.device_count()))


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    try:
        name = name or ("cuda" if torch.cuda.is_available() else "cpu")
        return torch.empty(0, device=own_gpu() if str(name) == "cuda" else name).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f'The device "{name}" cannot be used here. Use "cpu", or leave it out.') from error


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, for a while."""
    modes = [(part, part.training) for part in outside_frozen(module)]
    for part, _ in modes:
        part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


@contextmanager
def ordinary_autograd(device: torch.device) -> Iterator[None]:
    """Undo a `no_grad` or an `autocast` around the call."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
        yield
