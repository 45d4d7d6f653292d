"""An extractor's outputs for a cohort, from the feature cache where it has them. Nothing else uses that cache."""

import time
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from metamed.backbones.base import Extractor
from metamed.backbones.cache import FEATURES
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.common.views import View

_SECONDS_A_WRITE = 1  # Each write waits for the disk.


class Inputs(NamedTuple):
    """A stand-in for a cohort. The source needs `keys(rows)`, and whatever the extractor's `load` asks of it."""

    source: Any
    rows: Any


def encode(
    cohort: Cohort | Inputs,
    extractor: Extractor,
    views: Sequence[View] | None = None,
    parts: Iterable[str] | None = None,
    disk: bool = True,
) -> Tensor:
    """Float32 `[n, width]`, laid out as `extractor.layout.only(parts)`. The values are the same whether cached or not.

    Args:
        views: A change to each input.
        parts: Those to give; by default all. The others are neither read nor held in memory.
        disk: False leaves the disk alone.
    """
    layout = extractor.layout.only(parts)
    stored = packed(cohort, extractor, views, layout, disk)
    return layout.join({name: part.unpack(stored[name]) for name, part in layout.items()})


def packed(
    cohort: Cohort | Inputs,
    extractor: Extractor,
    views: Sequence[View] | None = None,
    parts: Iterable[str] | None = None,
    disk: bool = True,
) -> dict[str, Tensor]:
    """As `encode`, but each part as stored: uint8 `[n, bytes]`, any rows of which `Part.unpack` reads."""
    job = _Job(cohort, extractor, views, parts, disk)
    found = FEATURES.get(job.keys(job.parts), job.on_disk)
    found |= job.computed(found)
    joined = {name: bytearray().join(found[key] for key in job.keys([name])) for name in job.parts}
    return {name: torch.frombuffer(raw, dtype=torch.uint8).view(len(job.inputs), -1) for name, raw in joined.items()}


def preload(cohort: Cohort | Inputs, extractor: Extractor, parts: Iterable[str] | None = None) -> None:
    """Put on disk what `encode` would, with no more than a few inputs in memory beyond the cache."""
    if extractor.on_disk:
        job = _Job(cohort, extractor, None, parts, disk=True)
        deque(job.computed(FEATURES.stored(job.keys(job.parts))), maxlen=0)


class _Job:
    def __init__(
        self,
        cohort: Cohort | Inputs,
        extractor: Extractor,
        views: Sequence[View] | None,
        parts: Iterable[str] | None,
        disk: bool,
    ) -> None:
        self.cohort, self.extractor, self.parts = cohort, extractor, list(extractor.layout.only(parts))
        self.views, self.on_disk = views or [View()] * len(cohort.rows), disk and extractor.on_disk
        endings = {view: f" {extractor.key} {view[:]}" for view in set(self.views)}
        self.inputs = [
            key + endings[view] for key, view in zip(cohort.source.keys(cohort.rows), self.views, strict=True)
        ]
        self._endings = {name: f" {name} {part.dtype} {part.key}" for name, part in extractor.layout.items()}

    def keys(self, parts: Sequence[str]) -> list[str]:
        return [key + self._endings[name] for name in parts for key in self.inputs]

    def computed(self, done: Container[str]) -> Iterator[tuple[str, bytes]]:
        """Compute and cache what is not done. Bad inputs are named together at the end, so the others' work is kept."""
        endings = [self._endings[name] for name in self.parts]
        places = {key: i for i, key in enumerate(self.inputs) if any(key + each not in done for each in endings)}
        if not places:
            return
        rows, views = [self.cohort.rows[i] for i in places.values()], [self.views[i] for i in places.values()]
        faults: dict[str, None] = {}
        unwritten: dict[str, bytes] = {}
        written, bar = time.monotonic(), tqdm(places, "Encoding", unit="sample", disable=None, delay=1, leave=False)
        try:
            with closing(self.extractor.run(self.cohort.source, rows, views)) as results:
                for key, parts in zip(bar, results, strict=True):
                    if isinstance(parts, InputError):
                        faults[str(parts)] = None
                        continue
                    # The disk gets every part, so that asking for another does not run the extractor again.
                    names = self.extractor.layout if self.on_disk else self.parts
                    entries = {
                        key + self._endings[name]: self.extractor.layout[name].pack(parts[name]) for name in names
                    }
                    FEATURES.remember(asked := {key + each: entries[key + each] for each in endings})
                    unwritten |= entries if self.on_disk else {}
                    if time.monotonic() > written + _SECONDS_A_WRITE:
                        FEATURES.write(unwritten)
                        unwritten, written = {}, time.monotonic()
                    yield from asked.items()
        finally:
            FEATURES.write(unwritten)
        if faults:
            heading = [f"{counted(len(faults), 'input')} cannot be read:"] * (len(faults) > 1)
            raise InputError("\n".join([*heading, *faults]))
