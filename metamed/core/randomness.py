"""Random numbers that follow a seed: from private generators, or from the global ones, which are then put back."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tasksets.common.errors import InputError

_SEEDING = RLock()
# torch's random functions: those that fill a tensor, make one, sample by one, and make one like another.
_FILLS = {Tensor.uniform_, Tensor.normal_, Tensor.bernoulli_, Tensor.random_, Tensor.exponential_}
_FILLS |= {nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}  # The other initialisers call those above.
_MAKES = {torch.rand, torch.randn, torch.randint, torch.randperm}
_SAMPLES = {torch.multinomial, Tensor.multinomial, torch.bernoulli, Tensor.bernoulli}
_LIKES = {torch.rand_like: Tensor.uniform_, torch.randn_like: Tensor.normal_}


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Make all global randomness depend on these numbers alone, and put the caller's back afterwards.

    That is torch's, NumPy's and Python's, since a Dataset's transform may use any of them.
    """
    _check(numbers)
    with _SEEDING:
        of_torch = [(each, each.get_state()) for each in _generators()]
        of_numpy, of_python = np.random.get_state(), random.getstate()
        try:
            reseed(*numbers)
            yield
        finally:
            for each, state in of_torch:
                each.set_state(state)
            np.random.set_state(of_numpy)
            random.setstate(of_python)


def reseed(*numbers: int) -> None:
    """Within `seeded`, start again from other numbers. This is quicker than entering it again."""
    for_torch, for_numpy, for_python = np.random.SeedSequence(numbers).generate_state(3).tolist()
    for each in _generators():
        each.manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_python)


def generator(*numbers: int) -> torch.Generator:
    """A CPU generator that depends on these numbers alone. It draws what torch's global one does under `seeded`."""
    _check(numbers)
    return torch.Generator().manual_seed(np.random.SeedSequence(numbers).generate_state(1).item())


class PrivateDraws(TorchFunctionMode):
    """Within it, layers that this thread builds draw their weights from `generator(seed)`, on whichever device.

    torch's layers take no generator. Unlike `seeded`, this leaves the global ones alone, which other threads may be
    using. It reaches the functions listed above, and not dropout, NumPy or Python's `random`.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = generator(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        if func in _FILLS:
            tensor, *rest = args or [kwargs.pop("tensor")]
            return self._filled(tensor, func, *rest, **kwargs)
        if func in _LIKES:
            return self._filled(torch.empty_like(*args, **kwargs), _LIKES[func])
        if func in _MAKES:
            device = kwargs.get("device") or torch.get_default_device()
            return func(*args, **kwargs | {"device": "cpu", "generator": self._generator}).to(device)
        if func in _SAMPLES and args:
            chances, *rest = args
            return func(chances.cpu(), *rest, **kwargs | {"generator": self._generator}).to(chances.device)
        return func(*args, **kwargs)

    @torch.no_grad()
    def _filled(self, tensor: Tensor, fill: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if tensor.is_meta:  # It has no values.
            return tensor
        drawn = fill(torch.empty_like(tensor, device="cpu"), *args, **kwargs | {"generator": self._generator})
        return tensor.copy_(drawn)


def _check(numbers: tuple[int, ...]) -> None:
    if not all(isinstance(number, int | np.integer) and number >= 0 for number in numbers):
        raise InputError("The seed must be a whole number of at least 0.")


def _generators() -> list[torch.Generator]:
    """All of torch's global sources of random numbers. CUDA's are there once it is in use."""
    apple = [torch.mps._get_default_mps_generator()] if torch.backends.mps.is_available() else []
    return [torch.default_generator, *torch.cuda.default_generators, *apple]
