"""Recordings, such as ECGs and EEGs, as inputs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.options import Names, Options, names
from tasksets.common.registry import register
from tasksets.inputs.arrays import as_array
from tasksets.inputs.base import Draft, Rows, Source, is_path
from tasksets.inputs.files.listings import FileSchema
from tasksets.inputs.files.source import key_of
from tasksets.scans.leads import index_of, indices_of, numbered
from tasksets.scans.signals import MAX_SAMPLES, SUFFIXES, Signal, SignalHeader, read_header, read_signal
from tasksets.scans.uploads import is_upload


class Recordings(Source):
    """Each input is a WFDB or EDF file, which stays on disk until it is needed, or a `Signal`.

    `leads` are those that the user chose for a model to be made of.
    """

    kind = "signal"

    def __init__(self, items: Sequence[Path | Signal], leads: Sequence[str] = (), keep: object = None) -> None:
        self.items, self.leads, self._keep = list(items), leads, keep

    def __len__(self) -> int:
        return len(self.items)

    def name(self, row: int) -> str:
        return f'"{item}"' if isinstance(item := self.items[row], Path) else f"Recording {row}"

    def header(self, row: int, leads: Sequence[str] = ()) -> SignalHeader:
        """The header of what `load` gives."""
        whole = _header(self.items[row])
        return whole.only(self._indices(row, leads)) if whole.leads else whole

    def load(self, row: int, leads: Sequence[str] = (), start: float = 0, end: float = np.inf) -> Signal:
        """A recording with these leads, in this order. An array that names no leads keeps all of its own.

        `start` and `end` choose a stretch, in seconds, or in samples if it has no rate.
        """
        item, header = self.items[row], self.header(row, leads)
        if isinstance(item, Path):
            return read_signal(item, header.leads, start, end)
        first, last = (round(min(time, header.seconds) * (item.rate or 1)) for time in (start, end))
        array = item.array[self._indices(row, leads) or slice(None), first:last]
        return Signal(array, item.rate, header.leads, header.units)

    def _indices(self, row: int, leads: Sequence[str]) -> list[int]:
        own = _header(self.items[row]).leads
        if self.leads and (left_out := [lead for lead in leads if index_of(lead, self.leads) is None]):
            raise InputError(f"The model needs the leads {listed(left_out)}, which leads= does not name. Leave it out.")
        return indices_of(leads or self.leads or own, own, self.name(row)) if own else []

    def take(self, rows: Rows) -> "Recordings":
        return Recordings([self.items[row] for row in rows], self.leads, self._keep)

    def concatenate(self, sources: Sequence["Recordings"]) -> "Recordings":
        items = [item for source in sources for item in source.items]
        return Recordings(items, self.leads, [source._keep for source in sources])

    def keys(self, rows: Rows) -> list[str]:
        return for_all(_key, [self.items[row] for row in rows])

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of all leads' samples, which copies share whatever their names, headers and chosen leads."""

        def identity(row: int) -> str:
            if not isinstance(item := self.items[row], Path):
                return _digest(item.array)
            try:
                return _identity(item, _key(item))
            except InputError:  # A file that is too large or faulty in its other leads is known by its bytes.
                self.load(row)
                return _key(item)

        return list(for_all(identity, rows, "Looking for copies" if len(rows) > 100 else ""))

    def batch(self, rows: Rows) -> NDArray[np.float32]:
        arrays = [self.load(row).array for row in rows]
        return np.stack(arrays) if len({each.shape for each in arrays}) == 1 else super().batch(rows)

    def notes(self) -> dict[str, str]:
        headers = [read_header(item) for item in self.items if isinstance(item, Path)]
        leads, counts = np.unique([lead for each in headers for lead in each.leads], return_counts=True)
        found = {
            "leads": ", ".join(f'"{lead}" ({count:,})' for lead, count in zip(leads, counts, strict=True)),
            "rates": ", ".join(f"{rate:g} Hz" for rate in sorted({max(each.rates) for each in headers})),
            "lengths": " to ".join(f"{pick(each.seconds for each in headers):g} s" for pick in (min, max) if headers),
        }
        return found if headers else {}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        files = [os.path.normpath(item) for row in rows if isinstance(item := self.items[row], Path)]
        return {"path": files} if len(files) == len(rows) else super().to_sheet(rows)

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"kind": self.kind, "leads": list(self.leads)}


@register(Recordings.kind)
class SignalSchema(FileSchema):
    """Reads WFDB and EDF files, folders, sheets that list them, `Signal`s and arrays `[leads, samples]`."""

    default_encoder = "signal"
    noun, description = "recording", "recordings"
    suffixes, keywords = SUFFIXES, ("leads",)
    spellings = ("record", "recordname", "recording", "signal", "ecg", "ekg", "eeg", "filenamehr")

    @classmethod
    def of_files(cls, files: Sequence[Path], options: Options, keep: object = None) -> Recordings:
        return Recordings(files, options.leads, keep)

    @classmethod
    def check_files(cls, source: Recordings) -> None:
        for_all(read_header, [item for item in source.items if isinstance(item, Path)], "Reading headers")

    @classmethod
    def samples_among(cls, files: Sequence[Path]) -> list[Path]:
        """The recordings among these files, without the segments and the data files that are parts of one."""
        parts = set[Path]()
        for file in files:
            with suppress(InputError):  # A layout has no samples by itself. Any other fault is named later.
                parts.update(read_header(file).files[1:])
        return [file for file in files if file not in parts]

    @classmethod
    def of_arrays(
        cls, inputs: Any, rate: float | None = None, leads: Names | None = None, units: Names | None = None
    ) -> Recordings:
        """Recordings from `[n, leads, samples]`, `[n, samples]`, or a list of arrays or `Signal`s of any lengths."""
        if isinstance(inputs, Signal):
            inputs = [inputs]
        given = inputs if isinstance(inputs, list | tuple) else np.atleast_1d(as_array(inputs))
        signals = (
            each if isinstance(each, Signal) else Signal(each, rate, names(leads), names(units)) for each in given
        )
        return Recordings([_checked(each, row) for row, each in enumerate(signals)])

    def read(self, x: Any, options: Options) -> Draft:
        items = self.items(x)
        if all(is_path(item) or is_upload(item) or isinstance(item, pd.DataFrame) for item in items):
            return super().read(items, options)
        options.refuse("arrays", "leads")
        return Draft.bare(self.of_arrays(x if items[0] is x else items))


def _checked(signal: Signal, row: int) -> Signal:
    array = as_array(signal.array)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not 0 < array.size <= MAX_SAMPLES:
        raise InputError(
            f"Recording {row} is {array.dtype} of the shape {array.shape}. Give each as numbers [leads, samples], at "
            f"most {MAX_SAMPLES:,}, and put a single one in a list."
        )
    array = np.array(array, np.float32, ndmin=2)
    if len(array) > array.shape[1]:
        raise InputError(f"Recording {row} has {len(array):,} leads of {array.shape[1]} samples. Put the leads first.")
    if np.isinf(array).any():
        raise InputError(f"Recording {row} holds an infinite value. Mend it, or make it NaN.")
    leads, units = numbered(names(signal.leads)), names(signal.units)
    units *= len(array) if len(units) == 1 else 1
    if odd := [each for each in (leads, units) if len(each) not in (0, len(array))]:
        raise InputError(f"Recording {row} has {counted(len(array), 'lead')}, not one each for {listed(odd[0])}.")
    if signal.rate is not None and not 0 < signal.rate < np.inf:
        raise InputError(f"rate={signal.rate} is no number of samples a second. Give one above 0.")
    return replace(signal, array=array, rate=signal.rate and float(signal.rate), leads=leads, units=units)


def _header(item: Path | Signal) -> SignalHeader:
    if isinstance(item, Path):
        return read_header(item)
    rates = (item.rate,) * len(item.array) if item.rate else ()
    return SignalHeader(tuple(item.leads), tuple(item.units), rates, item.array.shape[1] / (item.rate or 1))


def _key(item: Path | Signal) -> str:
    if isinstance(item, Path):
        return key_of(read_header(item).files)
    return _digest(item.array, item.rate, item.leads, item.units)


@cached(LRUCache(2**17), key=lambda file, key: key, lock=Lock())
def _identity(file: Path, key: str) -> str:
    return _digest(read_signal(file).array)


def _digest(array: NDArray[np.float32], *about: object) -> str:
    digest = hashlib.sha256(repr((array.shape, *about)).encode())
    for lead in array:
        digest.update(np.ascontiguousarray(lead).data)
    return digest.hexdigest()[:32]
