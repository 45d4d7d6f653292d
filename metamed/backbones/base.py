"""What every extractor offers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor

from metamed.backbones.layout import Layout
from metamed.backbones.workers import across_cores, ahead
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.common.views import View

Parts = dict[str, Tensor]
_MOST_LOADERS = 4  # Each may hold a whole volume.


class Extractor(ABC):
    """The frozen, deterministic first stage of an encoder, whose outputs `encode` caches.

    An input is one or more pieces, such as a volume's slices. The extractor turns each piece into named parts.

    Attributes:
        key: Names all that the parts depend on but for the input: preprocessing, weights, runtime and precision.
        layout: The parts of one input.
        batch: The most pieces a call.
        on_disk: False if its parts are kept in memory alone.
    """

    key: str
    layout: Layout
    batch = 64
    on_disk = True
    device = torch.device("cpu")

    @abstractmethod
    def load(self, source: Any, row: int) -> Tensor:
        """One input, read and preprocessed: `[pieces, ...]`. Raises `InputError` for a bad one."""

    @abstractmethod
    def __call__(self, pieces: Tensor) -> Parts:
        """`[n, ...]` to each part `[n, *shape]`, on the CPU. Several threads may call it at once."""

    def compute(self, pieces: Tensor) -> Parts:
        """Call it without gradients, and out of reach of a caller's autocast, which its key does not name."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return self(pieces)

    def combine(self, parts: Parts) -> Parts:
        """An input's parts `[*shape]` from its pieces' `[pieces, *shape]`: their mean."""
        return {name: part.mean(dim=0) if len(part) > 1 else part[0] for name, part in parts.items()}

    def loads_ahead(self, source: Any) -> bool:
        """Whether `load` is slow for this source, and safe on several threads."""
        return False

    def run(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Generator[Parts | InputError, None, None]:
        """For each row in turn, its parts or what is wrong with it. Loading overlaps with computing."""
        waiting: deque[int | InputError] = deque()  # How many pieces each input has that is not yet whole.
        finished: deque[Parts] = deque()

        def pieces(loaded: Iterable[Tensor | InputError]) -> Iterator[Tensor]:
            for each, view in zip(loaded, views, strict=True):
                waiting.append(each if isinstance(each, InputError) else len(each))
                if not isinstance(each, InputError):
                    yield from view.apply(each)  # In this thread, since a view seeds torch's one generator.

        def whole() -> Iterator[Parts | InputError]:
            while waiting and (isinstance(waiting[0], InputError) or waiting[0] <= len(finished)):
                if isinstance(count := waiting.popleft(), InputError):
                    yield count
                else:
                    own = [finished.popleft() for _ in range(count)]
                    yield self.combine({name: torch.stack([each[name] for each in own]) for name in self.layout})

        cores, on_cpu = torch.get_num_threads(), self.device.type == "cpu"
        load, call = partial(self._loaded, source), self.compute
        threaded = len(rows) > 1 and (cores > 1 or not on_cpu) and self.loads_ahead(source)
        with ahead(load, rows, min(cores, _MOST_LOADERS)) if threaded else nullcontext(map(load, rows)) as loaded:
            batches = self._batches(pieces(loaded))
            with across_cores(call, batches, cores) if on_cpu else ahead(call, batches, 1) as results:
                for parts in results:
                    finished.extend(dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True))
                    yield from whole()
        yield from whole()

    def _loaded(self, source: Any, row: int) -> Tensor | InputError:
        try:
            return self.load(source, row)
        except InputError as error:
            return InputError(str(error))  # Without the traceback, which holds on to the pixels.

    def _batches(self, pieces: Iterator[Tensor]) -> Iterator[Tensor]:
        for _, alike in groupby(pieces, key=Tensor.size):
            while some := list(islice(alike, self.batch)):
                yield torch.stack(some).pin_memory() if self.device.type == "cuda" else torch.stack(some)


def short(value: object) -> str:
    """A digest of its `repr`, since every entry in the cache holds its own key."""
    return digest_of(repr(value))[:16]
