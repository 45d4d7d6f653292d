"""An extractor's outputs for a cohort, from the feature cache where it has them."""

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
from metamed.backbones.layout import Layout
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.faults import raise_together
from tasksets.common.views import View

_SECONDS_A_WRITE = 0.5  # Each write is one transaction.
Views = Sequence[View] | None
PartNames = Iterable[str] | None


class Inputs(NamedTuple):
    """A stand-in for a cohort. The source needs `keys(rows)`, and whatever the extractor's `load` asks of it."""

    source: Any
    rows: Any


def encode(
    cohort: Cohort | Inputs,
    extractor: Extractor,
    views: Views = None,
    parts: PartNames = None,
    device: torch.device | None = None,
) -> Tensor:
    """The extractor's outputs, float32 `[n, width]`. They are the same whether they were cached or not.

    They are laid out as `extractor.layout.only(parts)`.

    Args:
        views: A change to each input.
        parts: The names of the parts to return; by default all. The others are neither read nor held in memory.
        device: Where to return them; by default the CPU. They travel there as stored, in one copy for each part.
    """
    layout = extractor.layout.only(parts)
    stored = packed(cohort, extractor, views, layout)
    return layout.join({name: layout[name].unpack(queued(raw, device or raw.device)) for name, raw in stored.items()})


def packed(cohort: Cohort | Inputs, extractor: Extractor, views: Views = None, parts: PartNames = None) -> Parts:
    """Each part as it is stored, uint8 `[n, bytes]`. `Part.unpack` reads any of its rows, on any device."""
    inputs, layout = _named(cohort, extractor, views), extractor.layout.only(parts)
    on_disk = extractor.on_disk and not any(each.view.transform for each in inputs)
    found = FEATURES.get(keys := _keys(inputs, layout), on_disk)
    found |= _computed(cohort.source, extractor, inputs, layout, found, on_disk)
    values, stored = map(found.__getitem__, keys), {}
    for name in layout:
        joined = bytearray().join(islice(values, len(inputs)))
        stored[name] = torch.frombuffer(joined, dtype=torch.uint8).view(len(inputs), -1)
    return stored


def preload(cohort: Cohort | Inputs, extractor: Extractor, parts: PartNames = None) -> None:
    """Put on disk what `encode` would, with no more than a few inputs in memory beyond the cache."""
    if extractor.on_disk:
        inputs, layout = _named(cohort, extractor, None), extractor.layout.only(parts)
        done = FEATURES.stored(_keys(inputs, layout))
        deque(_computed(cohort.source, extractor, inputs, layout, done, on_disk=True), maxlen=0)


class _Input(NamedTuple):
    """A row of a source under a view. Its `name` starts the cache's key for each of its parts."""

    name: str
    row: int
    view: View


def _named(cohort: Cohort | Inputs, extractor: Extractor, views: Views) -> list[_Input]:
    contents, inputs = cohort.source.keys(cohort.rows), []
    for content, row, view in zip(contents, cohort.rows, views or [View()] * len(contents), strict=True):
        view = view.fixed(content)
        inputs.append(_Input(f"{content} {extractor.key} {view.key}", row, view))
    return inputs


def _keys(inputs: Iterable[_Input], layout: Layout) -> list[str]:
    """The cache's keys: those of the first part for all inputs, then those of the second, and so on."""
    return [f"{each.name} {name} {part.dtype} {part.key}" for name, part in layout.items() for each in inputs]


def _computed(
    source: Any, extractor: Extractor, inputs: list[_Input], layout: Layout, done: Container[str], on_disk: bool
) -> Iterator[tuple[str, bytes]]:
    """Compute and cache the entries that are not done, and yield those of the layout.

    Bad inputs are named together at the end, so that the work on the others is kept.
    """
    missing = {each.name: each for each in inputs if any(key not in done for key in _keys([each], layout))}.values()
    if not missing:
        return
    _, rows, views = zip(*missing, strict=True)
    # The disk gets every part, so that asking for another does not run the extractor again.
    kept, on_cpu = extractor.layout if on_disk else layout, extractor.device.type == "cpu"
    faults: list[InputError] = []
    unwritten: dict[str, bytes] = {}
    written, bar = time.monotonic(), tqdm(missing, "Encoding", unit="sample", disable=None, delay=1, leave=False)

    def readable(results: Iterator[Parts | InputError]) -> Iterator[tuple[_Input, Parts]]:
        for each, parts in zip(bar, results, strict=True):
            if isinstance(parts, InputError):
                faults.append(parts)
            else:
                yield each, parts

    try:
        with closing(extractor.run(source, rows, views)) as results:
            good = readable(results)
            while batch := list(islice(good, 1 if on_cpu else extractor.batch)):
                some, parts = zip(*batch, strict=True)
                entries = dict(zip(_keys(some, kept), _values(parts, kept), strict=True))
                FEATURES.remember(asked := {key: entries[key] for key in _keys(some, layout)})
                if on_disk:
                    unwritten |= entries
                if time.monotonic() > written + _SECONDS_A_WRITE:
                    FEATURES.write(unwritten)
                    unwritten, written = {}, time.monotonic()
                yield from asked.items()
    finally:
        FEATURES.write(unwritten)
        if on_cpu and on_disk:  # A GPU is faster than the disk, and its caller goes on meanwhile.
            FEATURES.flush()
    raise_together(faults)


def _values(inputs: Sequence[Parts], layout: Layout) -> list[bytes]:
    """The cache's values, in the order of `_keys`. They are packed on their device, and leave it in one copy."""
    stored = [part.pack(torch.stack([each[name] for each in inputs])) for name, part in layout.items()]
    on_host = torch.cat(stored, dim=1).cpu().split([each.shape[1] for each in stored], dim=1)
    return [row.tobytes() for rows in on_host for row in rows.numpy()]
