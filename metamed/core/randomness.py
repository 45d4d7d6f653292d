"""Making the global generators follow a seed, and putting them back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

from tasksets.common.errors import InputError

_SEEDING = RLock()


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Make all global randomness depend on these numbers alone, and put the caller's back afterwards.

    That is torch's, NumPy's and Python's, since a Dataset's transform may use any of them.
    """
    if not all(isinstance(number, int | np.integer) and number >= 0 for number in numbers):
        raise InputError("The seed must be a whole number of at least 0.")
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
    return torch.Generator().manual_seed(np.random.SeedSequence(numbers).generate_state(1).item())


def _generators() -> list[torch.Generator]:
    """All of torch's global sources of random numbers. CUDA's are there once it is in use."""
    apple = [torch.mps._get_default_mps_generator()] if torch.backends.mps.is_available() else []
    return [torch.default_generator, *torch.cuda.default_generators, *apple]
