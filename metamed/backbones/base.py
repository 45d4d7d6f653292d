"""The base class of extractors, and the pipeline that loads inputs and computes on them in batches."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, cast

import torch
from torch import Tensor

from metamed.backbones.layout import Layout
from metamed.backbones.workers import across_cores, ahead
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.common.views import View, apply_views

Parts = dict[str, Tensor]
_VOLUME_LOADERS = 4  # Each holds a whole volume in memory.


class Extractor(ABC):
    """The frozen, deterministic first stage of an encoder, whose outputs `encode` caches.

    An input is one or more pieces, such as a volume's slices. The extractor turns each piece into named parts.

    Attributes:
        key: Names everything but the input that the parts depend on: preprocessing, weights, runtime and precision.
        layout: The parts of one input.
        batch: The largest number of pieces in one call.
        on_disk: False if its parts are cached in memory alone.
        device: Where it computes.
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
        """The parts `[n, *shape]` of pieces `[n, ...]`, left on its device. Several threads may call it at once."""

    def compute(self, pieces: Tensor) -> Parts:
        """The parts of these pieces on the CPU, as the cache would get them. Nothing is cached."""
        return {name: part.cpu() for name, part in self._plainly(pieces).items()}

    def combine(self, parts: Parts) -> Parts:
        """An input's parts `[*shape]` from its pieces' `[pieces, *shape]`. By default their mean."""
        return {name: part.mean(dim=0) if len(part) > 1 else part[0] for name, part in parts.items()}

    def loads_ahead(self, source: Any) -> bool:
        """Whether `load` is slow for this source, and safe on several threads."""
        return False

    def load_for_batch(self, source: Any, row: int) -> Tensor:
        """One input's pieces as `batches` takes them. An extractor may leave some preprocessing until then."""
        return self.load(source, row)

    def batches(self, pieces: Iterator[Tensor]) -> Iterator[Tensor]:
        """The pieces in their order, in batches on its device."""
        for _, alike in groupby(pieces, key=Tensor.size):
            while some := list(islice(alike, self.batch)):
                yield queued(torch.stack(some), self.device)

    def run(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Generator[Parts | InputError, None, None]:
        """For each row in turn, its parts or what is wrong with it. Loading overlaps with computing."""
        waiting: deque[int | InputError] = deque()  # For each input that is loaded, its number of pieces or its fault.
        piece_views: deque[View] = deque()

        def pieces(loaded: Iterable[Tensor | InputError]) -> Iterator[Tensor]:
            for each, view in zip(loaded, views, strict=True):
                if isinstance(each, InputError):
                    waiting.append(each)
                else:
                    waiting.append(len(each))
                    piece_views.extend([view] * len(each))
                    yield from each

        cores, on_cpu = torch.get_num_threads(), self.device.type == "cpu"
        load = partial(self._loaded, source)
        first, others = load(rows[0]), rows[1:]
        single = isinstance(first, Tensor) and len(first) == 1
        loaders, lead = (cores, self.batch) if single else (min(cores, _VOLUME_LOADERS), 0)
        threaded = len(others) and (cores > 1 or not on_cpu) and self.loads_ahead(source)
        with ahead(load, others, loaders, lead=lead) if threaded else nullcontext(map(load, others)) as loaded:
            batches = (
                apply_views(batch, [piece_views.popleft() for _ in range(len(batch))])
                for batch in self.batches(pieces(chain([first], loaded)))
            )
            with across_cores(self._plainly, batches, cores) if on_cpu else ahead(self._plainly, batches, 1) as results:
                of_pieces = chain.from_iterable(map(_each_piece, results))
                for parts in of_pieces:  # Each turn starts at an input's first piece, and takes its others too.
                    while isinstance(count := waiting.popleft(), InputError):
                        yield count
                    if rest := list(islice(of_pieces, count - 1)):
                        parts = {name: torch.cat([each[name] for each in (parts, *rest)]) for name in parts}
                    yield self.combine(parts)
        yield from cast(Iterable[InputError], waiting)

    def _plainly(self, pieces: Tensor) -> Parts:
        """Call it without gradients, and out of reach of a caller's autocast, which its key does not name."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return self(pieces)

    def _loaded(self, source: Any, row: int) -> Tensor | InputError:
        try:
            return self.load_for_batch(source, row)
        except InputError as error:
            return InputError(str(error))  # Without the traceback, which holds on to the pixels.


def _each_piece(parts: Parts) -> Iterator[Parts]:
    """A batch's parts `[n, *shape]` as the parts `[1, *shape]` of each piece."""
    for piece in zip(*(part.split(1) for part in parts.values()), strict=True):
        yield dict(zip(parts, piece, strict=True))


def queued(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on the device. A copy to CUDA goes through pinned memory, so that nobody waits for it."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def short(value: object) -> str:
    """A short digest of the value's `repr`, for use in a cache key."""
    return digest_of(repr(value))[:16]
