"""Two quicker ways to differentiate several episodes: stacked under `vmap`, or one on each core.

Both need a loss that is a pure function of the weights and the episode. Nobody has to declare that. They run on copies
that share the learner's parameters, and if a copy fails, changes or draws random numbers, its result is dropped and
the loop takes over. Which way is tried depends on sizes alone, never on timing, so runs reproduce.
"""

import math
import random
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from metamed.learners.base import Learner, logged_terms
from metamed.learners.optimization.functional import twice_differentiable
from metamed.modules import clone, device_of, generators, outside_frozen
from tasksets.episode import Episode, Samples

# In numbers an episode: its inputs or vectors, and the trained weights. See docs/speed.md for the measurements.
_SMALL = 150_000  # Up to this, a CPU spends its time on Python, which `vmap` runs once for all.
_MEDIUM = 3_000_000  # Up to this, one episode cannot keep all cores busy, and several fit into memory.
_MOST_STACKED = {"cpu": 2_000_000, "cuda": 8_000_000}

Loaded = Episode[Samples]
Result = tuple[dict[str, Tensor], Sequence[Tensor | None]]  # The summed terms, and each parameter's gradient.
Way = Callable[[list[Loaded]], list[Result]]


class Shortcuts(ExitStack):
    """Attributes:
    open: False once it is known that the learner needs the loop.
    """

    def __init__(self, learner: Learner, batch: int) -> None:
        super().__init__()
        self._learner, self._batch, self.open = learner, batch, batch > 1
        self._parameters = [each for each in learner.parameters() if each.requires_grad]
        self._weights = sum(each.numel() for each in self._parameters)
        self._convolves = any(isinstance(part, _ConvNd) for part in outside_frozen(learner))
        self._device, self._threads = device_of(learner).type, torch.get_num_threads()
        self._twins: list[Learner] = []
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def load(self, episode: Any) -> Loaded:
        return self._learner.prepare(episode)

    def take(self, episodes: dict[int, Loaded]) -> Iterator[dict[str, Tensor]]:
        """Add the gradients of those episodes that gain by a shortcut, remove them, and yield their summed terms."""
        for way, indices in self._plan(episodes) if self.open else ():
            results = self._attempt(way, [episodes[index] for index in indices])
            if not results:
                self.open = False
                return
            for index in indices:
                del episodes[index]
            for terms, gradients in results:
                for parameter, gradient in zip(self._parameters, gradients, strict=True):
                    if gradient is not None:
                        parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                        parameter.grad += gradient
                yield terms

    def _plan(self, episodes: dict[int, Loaded]) -> list[tuple[Way, list[int]]]:
        alike, medium, plan = defaultdict(list), [], list[tuple[Way, list[int]]]()
        for index, episode in episodes.items():
            size = self._size(episode)
            # On a CPU, convolutions with weights of their own for each episode are slower than a loop.
            if self._device != "cpu" or (size <= _SMALL and not self._convolves):
                alike[size, *((key, each.shape) for key, each in _tensors(episode).items())].append(index)
            elif size <= _MEDIUM:
                medium.append(index)
        for (size, *_), indices in alike.items():
            count = max(1, _MOST_STACKED.get(self._device, 0) // size)
            plan += [(self._stacked, indices[at : at + count]) for at in range(0, len(indices), count)]
        if (cores := math.gcd(len(medium), self._threads)) > 1:
            plan += [(self._spread, medium[at : at + cores]) for at in range(0, len(medium), cores)]
        return [(way, indices) for way, indices in plan if len(indices) > 1]

    def _size(self, episode: Loaded) -> int:
        return self._weights + max(numbers_in(episode), self._learner.width * sum(len(side.y) for side in episode))

    def _attempt(self, way: Way, episodes: list[Loaded]) -> list[Result]:
        """Nothing, unless the loss proves pure."""
        states = [(each, each.get_state()) for each in generators()]
        with suppress(Exception):  # If the fault is the learner's, the loop will meet it too, and report it.
            while len(self._twins) < (len(episodes) if way == self._spread else 1):
                self._twins.append(clone(self._learner, sharing=self._learner.parameters()))
            before = _traces(self._twins)
            results = way(episodes)
            if _traces(self._twins) == before and all(torch.equal(each.get_state(), was) for each, was in states):
                return results
        for generator, state in states:
            generator.set_state(state)
        return []

    def _stacked(self, episodes: list[Loaded]) -> list[Result]:
        def terms_of(tensors: dict[tuple[int, str], Tensor]) -> dict[str, Tensor]:
            sides = [_rebuilt([each[side] for each in episodes], side, tensors) for side in range(2)]
            return _terms(self._twins[0], Episode(*sides))

        columns = [_tensors(episode) for episode in episodes]
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")  # An operation that vmap has no rule for.
            terms = torch.vmap(terms_of)({key: torch.stack([each[key] for each in columns]) for key in columns[0]})
        return [self._result({name: term.sum() for name, term in terms.items()})]

    def _spread(self, episodes: list[Loaded]) -> list[Result]:
        cores = len(episodes)
        if cores not in self._pools:
            self.callback(torch.set_num_threads, self._threads)  # The workers' setting is also that of later threads.
            pool = ThreadPoolExecutor(cores, initializer=_use_threads, initargs=(self._threads // cores,))
            self._pools[cores] = self.enter_context(pool)
        # These switches are global, so that one thread would turn them off under another.
        with twice_differentiable(self._learner):
            work = self._pools[cores].map(lambda *pair: self._result(_terms(*pair)), self._twins, episodes)
            return list(work)

    def _result(self, terms: dict[str, Tensor]) -> Result:
        return terms, torch.autograd.grad(terms["loss"] / self._batch, self._parameters, allow_unused=True)


def numbers_in(episode: Loaded) -> int:
    return sum(side.inputs.numel() for side in episode)


def _terms(learner: Learner, episode: Loaded) -> dict[str, Tensor]:
    with logged_terms() as terms:
        loss = learner.loss(episode)
    return terms | {"loss": loss}


def _tensors(episode: Loaded) -> dict[tuple[int, str], Tensor]:
    fields = (((side, name), value) for side in range(2) for name, value in vars(episode[side]).items())
    return {key: value for key, value in fields if isinstance(value, Tensor)}


class _Varies:
    """Stands for what is no tensor and differs between stacked episodes, such as class names. Using it fails."""

    __len__ = __eq__ = __repr__ = None  # type: ignore[assignment]


def _rebuilt(sides: list[Samples], side: int, tensors: dict[tuple[int, str], Tensor]) -> Samples:
    def field(name: str, first: Any) -> Any:
        if (side, name) in tensors:
            return tensors[side, name]
        return first if all(getattr(each, name) == first for each in sides) else _Varies()

    return type(sides[0])(**{name: field(name, value) for name, value in vars(sides[0]).items()})


def _traces(modules: Sequence[nn.Module]) -> list[object]:
    """What would change if a loss drew from NumPy's or Python's random numbers, or kept anything in its module."""

    def trace(value: object) -> object:
        if isinstance(value, Tensor):
            return id(value), value._version
        if isinstance(value, list | dict | set | deque):
            return len(value)
        if isinstance(value, np.random.Generator):
            return str(value.bit_generator.state)
        return repr(value) if isinstance(value, int | float | str) else id(value)

    parts = (part for module in modules for part in outside_frozen(module))
    held = (each for part in parts for kind in (vars(part), part._buffers, part._parameters) for each in kind.values())
    _, keys, *position = np.random.get_state()
    return [random.getstate(), np.asarray(keys).tobytes(), position, *map(trace, held)]


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call into torch would otherwise undo the setting.
    torch.set_num_threads(count)
