"""The kinds of torch module that learners and encoders are made of, and how they are copied."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from metamed.core.registry import Registry
from tasksets.common.errors import InputError

M = TypeVar("M", bound=nn.Module)
_SEEDING = RLock()


class Fitted(nn.Module):
    """A module that holds estimates from data: buffers of any shape, and `facts` that JSON can hold.

    Both are replaced whole and never edited, so copies of the module share them.
    """

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self.facts: dict[str, Any] = {}
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    def get_extra_state(self) -> dict[str, Any]:
        return self.facts

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.facts = state

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        for name, buffer in self._buffers.items():
            if buffer is not None and prefix + name in state:
                self._buffers[name] = torch.empty_like(state[prefix + name], device=buffer.device)
        super()._load_from_state_dict(*args, **kwargs)


class Frozen(nn.Module):
    """A network that never changes: no gradients, always in eval mode, and shared by copies."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class Component(nn.Module):
    """A learner or an encoder. It remembers its constructor's arguments, from which a model file builds it again."""

    registry: ClassVar[Registry]
    settings: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        bound = signature.bind_partial(part, *args, **kwargs)
        bound.apply_defaults()
        part.settings = {}
        for name, value in list(bound.arguments.items())[1:]:
            spread = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            part.settings.update(value if spread else {name: value})
        return part

    @property
    def name(self) -> str:
        return self.registry.name_of(self) or type(self).__name__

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
            shared += [part.facts, *part.buffers(recurse=False)]
    duplicate = copy.deepcopy(module, {id(each): each for each in shared})
    return duplicate.to(device) if moves else duplicate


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


def outside_frozen(module: nn.Module) -> Iterator[nn.Module]:
    yield module
    if not isinstance(module, Frozen):
        for child in module.children():
            yield from outside_frozen(child)


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), next(module.buffers(), torch.empty(0))).device


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device; by default CUDA where there is one."""
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f'The device "{name}" cannot be used here. Use "cpu", or leave it out.') from error


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Make torch's randomness depend on these numbers alone, and put the caller's back afterwards."""
    if not all(isinstance(number, int | np.integer) and number >= 0 for number in numbers):
        raise InputError("The seed must be a whole number of at least 0.")
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    with _SEEDING:
        states = [(generator, generator.get_state()) for generator in generators()]
        try:
            for generator, _ in states:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in states:
                generator.set_state(state)


def generators() -> list[torch.Generator]:
    """All of torch's global sources of random numbers. CUDA's are there once it is in use."""
    return [torch.default_generator, *torch.cuda.default_generators]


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
