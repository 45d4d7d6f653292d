"""Making the global generators follow a seed, and putting them back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

from tasksets.common.errors import InputError

_SEEDING = RLock()


class Randomness:
    """Where the global generators of torch, NumPy and Python stand. A Dataset's transform may use any of them."""

    def __init__(self) -> None:
        self._torch = [(each, each.get_state()) for each in _generators()]
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def has_moved(self) -> bool:
        still = [torch.equal(each.get_state(), state) for each, state in self._torch]
        return not all(
            [*still, *map(np.array_equal, np.random.get_state(), self._numpy), random.getstate() == self._python]
        )

    def restore(self) -> None:
        for each, state in self._torch:
            each.set_state(state)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Make all global randomness depend on these numbers alone, and put the caller's back afterwards."""
    if not all(isinstance(number, int | np.integer) and number >= 0 for number in numbers):
        raise InputError("The seed must be a whole number of at least 0.")
    for_torch, for_numpy, for_python = np.random.SeedSequence(numbers).generate_state(3).tolist()
    with _SEEDING:
        before = Randomness()
        try:
            for each in _generators():
                each.manual_seed(for_torch)
            np.random.seed(for_numpy)
            random.seed(for_python)
            yield
        finally:
            before.restore()


def generator(*numbers: int) -> torch.Generator:
    """A CPU generator that depends on these numbers alone. It draws what torch's global one does under `seeded`."""
    return torch.Generator().manual_seed(np.random.SeedSequence(numbers).generate_state(1).item())


def _generators() -> list[torch.Generator]:
    """All of torch's global sources of random numbers. CUDA's are there once it is in use."""
    apple = [torch.mps._get_default_mps_generator()] if torch.backends.mps.is_available() else []
    return [torch.default_generator, *torch.cuda.default_generators, *apple]
