"""Recordings, such as ECGs and EEGs, as inputs."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.options import Names, Options, names
from tasksets.common.registry import register
from tasksets.inputs.arrays import as_array
from tasksets.inputs.base import Rows
from tasksets.inputs.files.listings import FileSchema
from tasksets.inputs.files.source import key_of
from tasksets.inputs.lists import ListSource
from tasksets.scans.leads import index_of, indices_of, numbered
from tasksets.scans.signals import MAX_SAMPLES, SUFFIXES, Signal, SignalHeader, read_header, read_signal


@dataclass(frozen=True, eq=False, repr=False)
class Recordings(ListSource):
    """Each input is a WFDB or EDF file, which stays on disk until it is needed, or a `Signal`.

    `leads` are those that the user chose for a model to be made of.
    """

    kind = "signal"

    leads: Sequence[str] = ()

    def name(self, row: int) -> str:
        return f'"{item}"' if isinstance(item := self.items[row], Path) else f"Recording {row}"

    def header(self, row: int, leads: Sequence[str] = ()) -> SignalHeader:
        """The header of what `load` gives."""
        if isinstance(item := self.items[row], Path):
            whole = read_header(item)
        else:
            rates = (item.rate,) * len(item.array) if item.rate else ()
            whole = SignalHeader(item.leads, item.units, rates, item.array.shape[1] / (item.rate or 1))
        if self.leads and (left_out := [lead for lead in leads if index_of(lead, self.leads) is None]):
            raise InputError(f"The model needs the leads {listed(left_out)}, which leads= does not name. Leave it out.")
        if (wanted := leads or self.leads) and whole.leads:
            return whole.only(indices_of(wanted, whole.leads, self.name(row)))
        return whole

    def load(self, row: int, leads: Sequence[str] = (), start: float = 0, end: float = np.inf) -> Signal:
        """A recording with these leads, in this order. An array that names no leads keeps all of its own.

        `start` and `end` choose a stretch, in seconds, or in samples if it has no rate.
        """
        item, header = self.items[row], self.header(row, leads)
        if isinstance(item, Path):
            return read_signal(item, header.leads, start, end)
        first, last = (round(min(time, header.seconds) * (item.rate or 1)) for time in (start, end))
        array = item.array[list(map(item.leads.index, header.leads)) or slice(None), first:last]
        return Signal(array, item.rate, header.leads, header.units)

    def keys(self, rows: Rows) -> list[str]:
        return for_all(_key, self.at(rows))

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
        if not (headers := [read_header(item) for item in self.items if isinstance(item, Path)]):
            return {}
        counts = Counter(lead for header in headers for lead in header.leads)
        seconds = [header.seconds for header in headers]
        return {
            "leads": ", ".join(f'"{lead}" ({counts[lead]:,})' for lead in sorted(counts)),
            "rates": ", ".join(f"{rate:g} Hz" for rate in sorted({max(header.rates) for header in headers})),
            "lengths": f"{min(seconds):g} s to {max(seconds):g} s",
        }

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
        return Recordings(files, options.leads, keep=keep)

    @classmethod
    def check_files(cls, source: Recordings) -> None:
        for_all(read_header, source.items, "Reading headers")

    @classmethod
    def samples_among(cls, files: list[Path]) -> list[Path]:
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

    def read_arrays(self, x: Any, options: Options) -> Recordings:
        options.refuse("arrays", "leads")
        return self.of_arrays(x)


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
