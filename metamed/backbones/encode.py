"""An extractor's outputs for a cohort, from the feature cache where it has them. Nothing else uses that cache."""

import time
from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from metamed.backbones.base import Extractor, Parts, queued
from metamed.backbones.cache import FEATURES
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.common.views import View

_SECONDS_A_WRITE = 0.5  # Each write is one transaction.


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
    device: torch.device | None = None,
) -> Tensor:
    """The extractor's outputs, float32 `[n, width]`. They are the same whether they were cached or not.

    They are laid out as `extractor.layout.only(parts)`.

    Args:
        views: A change to each input.
        parts: The names of the parts to return; by default all. The others are neither read nor held in memory.
        disk: False leaves the disk alone.
        device: Where to return them; by default the CPU. They travel there as stored, in one copy for each part.
    """
    layout = extractor.layout.only(parts)
    stored = packed(cohort, extractor, views, layout, disk)
    return layout.join({name: layout[name].unpack(queued(raw, device or raw.device)) for name, raw in stored.items()})


def packed(
    cohort: Cohort | Inputs,
    extractor: Extractor,
    views: Sequence[View] | None = None,
    parts: Iterable[str] | None = None,
    disk: bool = True,
) -> dict[str, Tensor]:
    """Each part as it is stored, uint8 `[n, bytes]`. `Part.unpack` reads any of its rows, on any device."""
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
    """The cache keys of one request, and the work of computing what is missing."""

    def __init__(
        self,
        cohort: Cohort | Inputs,
        extractor: Extractor,
        views: Sequence[View] | None,
        parts: Iterable[str] | None,
        disk: bool,
    ) -> None:
        self.cohort, self.extractor, self.parts = cohort, extractor, list(extractor.layout.only(parts))
        contents, views = cohort.source.keys(cohort.rows), views or [View()] * len(cohort.rows)
        self.views = [view.fixed(content) for view, content in zip(views, contents, strict=True)]
        self.inputs = [f"{each} {extractor.key} {view.key}" for each, view in zip(contents, self.views, strict=True)]
        self.on_disk = disk and extractor.on_disk and not any(view.transform for view in views)
        self._endings = {name: f" {name} {part.dtype} {part.key}" for name, part in extractor.layout.items()}

    def keys(self, parts: Sequence[str]) -> list[str]:
        return [key + self._endings[name] for name in parts for key in self.inputs]

    def computed(self, done: Container[str]) -> Iterator[tuple[str, bytes]]:
        """Compute and cache what is not done. Bad inputs are named together at the end, so the others' work is kept."""
        endings = [self._endings[name] for name in self.parts]
        missing = {key: i for i, key in enumerate(self.inputs) if any(key + each not in done for each in endings)}
        if not missing:
            return
        rows, views = [self.cohort.rows[i] for i in missing.values()], [self.views[i] for i in missing.values()]
        on_cpu = self.extractor.device.type == "cpu"
        faults: dict[str, None] = {}
        unwritten: dict[str, bytes] = {}
        written, bar = time.monotonic(), tqdm(missing, "Encoding", unit="sample", disable=None, delay=1, leave=False)

        def readable(results: Iterator[Parts | InputError]) -> Iterator[tuple[str, Parts]]:
            for key, parts in zip(bar, results, strict=True):
                if isinstance(parts, InputError):
                    faults[str(parts)] = None
                else:
                    yield key, parts

        try:
            with closing(self.extractor.run(self.cohort.source, rows, views)) as results:
                inputs = readable(results)
                while some := dict(islice(inputs, 1 if on_cpu else self.extractor.batch)):
                    entries = self._entries(some)
                    FEATURES.remember(asked := {key + each: entries[key + each] for key in some for each in endings})
                    unwritten |= entries if self.on_disk else {}
                    if time.monotonic() > written + _SECONDS_A_WRITE:
                        FEATURES.write(unwritten)
                        unwritten, written = {}, time.monotonic()
                    yield from asked.items()
        finally:
            FEATURES.write(unwritten)
            if on_cpu and self.on_disk:  # A GPU is faster than the disk, and its caller goes on meanwhile.
                FEATURES.flush()
        if faults:
            heading = [f"{counted(len(faults), 'input')} cannot be read:"] * (len(faults) > 1)
            raise InputError("\n".join([*heading, *faults]))

    def _entries(self, inputs: dict[str, Parts]) -> dict[str, bytes]:
        """The cache's entries for these inputs. They are packed on the extractor's device, and leave it in one copy."""
        # The disk gets every part, so that asking for another does not run the extractor again.
        layout = self.extractor.layout.only(None if self.on_disk else self.parts)
        stored = [part.pack(torch.stack([each[name] for each in inputs.values()])) for name, part in layout.items()]
        on_host = torch.cat(stored, dim=1).cpu().split([each.shape[1] for each in stored], dim=1)
        return {
            key + self._endings[name]: row.tobytes()
            for name, rows in zip(layout, on_host, strict=True)
            for key, row in zip(inputs, rows.numpy(), strict=True)
        }
