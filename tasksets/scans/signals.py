"""Recordings in WFDB and EDF files, and bringing them to one rate and one set of units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.cache import stamp
from tasksets.common.errors import InputError, counted, listed, optional
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import first_bytes
from tasksets.common.options import AnyPath, Names, names
from tasksets.scans.leads import indices_of, numbered, unit_factor

SUFFIXES = (".hea", ".edf")
MAX_SAMPLES = 250_000_000  # Over the leads that are read: 1 GB as float32, or a day of 3 leads at 950 Hz.


class SignalHeader(NamedTuple):
    """What is known of a recording without its samples.

    Attributes:
        leads, units, rates: One for each lead. An array's may be empty, if they are not known.
        seconds: Its length; in samples, if it has no rate.
        files: All that hold a part of it, its own first.
    """

    leads: tuple[str, ...]
    units: Sequence[str]
    rates: Sequence[float]
    seconds: float
    files: tuple[Path, ...] = ()

    @property
    def rate(self) -> float | None:
        """The rate of its fastest lead, at which all are read."""
        return max(self.rates, default=None)

    def samples_at(self, rate: float | None) -> float:
        """Its length at this rate. An array that states none is taken to have it."""
        return self.seconds * rate if rate and self.rates else self.seconds

    def only(self, indices: Sequence[int]) -> "SignalHeader":
        """The header of these leads alone."""

        def chosen(values: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(values[index] for index in indices if values)

        return SignalHeader(chosen(self.leads), chosen(self.units), chosen(self.rates), self.seconds, self.files)


@dataclass(frozen=True, eq=False)
class Signal:
    """A recording.

    Attributes:
        array: `[leads, samples]` in physical units. NaN marks a sample that was not recorded.
        rate: Samples a second; None if it is not known.
        leads, units: One for each lead; or empty, if they are not known.
    """

    array: NDArray[np.float32]
    rate: float | None = None
    leads: Sequence[str] = ()
    units: Sequence[str] = ()

    def at(self, rate: float | None) -> "Signal":
        """The recording resampled to this rate, with its gaps bridged by straight lines."""
        factor = rate / self.rate if rate and self.rate else 1
        check_samples("The recording", len(self.array), factor * self.array.shape[1])
        return replace(self, array=np.stack([_resampled(_bridged(lead), factor) for lead in self.array]), rate=rate)

    def in_units(self, units: Sequence[str], name: str) -> "Signal":
        """The recording converted, wherever both units are known. `name` is what an error calls it."""
        if not units or not self.units or tuple(units) == tuple(self.units):
            return self
        leads = (f'{name} has lead "{lead}"' for lead in self.leads or range(1, len(units) + 1))
        factors = np.array(list(map(unit_factor, self.units, units, leads)), np.float32)
        return replace(self, array=self.array * factors[:, None], units=units)


def read_signal(path: AnyPath, leads: Names | None = None, start: float = 0, end: float = np.inf) -> Signal:
    """Read a WFDB record, by its `.hea` file or its name, or an EDF file.

    Slower leads are resampled to the rate of the fastest that is read.

    Args:
        leads: Those to read, in this order; by default all.
        start, end: The stretch to read, in seconds; by default all of it.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file() and (record := Path(f"{file}.hea")).is_file():
        file = record
    header = read_header(file)
    indices = indices_of(names(leads) or header.leads, header.leads, f'"{file}"')
    header, end = header.only(indices), min(end, header.seconds)
    if not 0 <= start < end:
        raise InputError(f'"{file}" lasts {header.seconds:g} s, and has nothing from {start:g} s to {end:g} s.')
    rate = max(header.rates)
    check_samples(f'"{file}"', len(indices), rate * (end - start))
    array = np.full((len(indices), round(rate * end) - round(rate * start)), np.nan, np.float32)
    with decoding(file):
        stored = (_edf_leads if _is_edf(file) else _wfdb_leads)(file, indices, start, end)
        for row, lead, own_rate in zip(array, stored, header.rates, strict=True):
            values = _resampled(lead, rate / own_rate)[: len(row)]
            row[: len(values)] = values
    return Signal(array, rate, list(header.leads), list(header.units))


def check_samples(name: str, leads: int, samples: float) -> None:
    """Refuse a recording that would have too many samples at the rate at which it is used."""
    if (count := round(leads * samples)) > MAX_SAMPLES:
        raise InputError(
            f"{name} has {count:,} samples over {counted(leads, 'lead')} at the rate that is used, and the limit is "
            f"{MAX_SAMPLES:,}. Choose fewer with leads=, or split the recording and give its parts one bag=."
        )


def read_header(file: Path) -> SignalHeader:
    with decoding(file):
        return _header(file, stamp(file))


@lru_cache(2**15)
def _header(file: Path, _stamp: object) -> SignalHeader:
    header = _edf_header(file) if _is_edf(file) else _wfdb_header(file)
    if not header.leads or not header.seconds > 0:
        raise InputError(f'"{file}" holds no samples. Leave it out.')
    return header._replace(leads=numbered(header.leads))


def _is_edf(file: Path) -> bool:
    if file.suffix.lower() == ".hea":
        return False
    if first_bytes(file).startswith(b"0       "):
        return True
    if file.suffix.lower() == ".edf":
        raise damaged(file, "it does not start as an EDF file does")
    raise InputError(f'"{file}" is not a recording. Give an EDF file, or the .hea file of a WFDB record.')


def _edf(file: Path) -> Any:
    return optional("edfio", "EDF files", "signals").read_edf(file, lazy_load_data=True, header_encoding="latin-1")


def _edf_header(file: Path) -> SignalHeader:
    edf = _edf(file)
    # edfio puts the count that it finds in place of the one that the header states.
    if (stated := int(first_bytes(file)[236:244])) > edf.num_data_records:
        raise damaged(file, f"it has {edf.num_data_records:,} of its {stated:,} data records")
    if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
        raise InputError(f'"{file}" has breaks in its recording. Save each part as a file, and give them one bag=.')
    units, rates = [each.physical_dimension for each in edf.signals], [each.sampling_frequency for each in edf.signals]
    return SignalHeader(edf.labels, units, rates, edf.duration, (file,))


def _edf_leads(file: Path, indices: Sequence[int], start: float, end: float) -> Iterator[np.ndarray]:
    """Each lead in physical units. edfio would give raw counts where a range has a decimal comma, or is unusable."""
    count = int(first_bytes(file)[252:256])
    labels = np.fromfile(file, "S16", count, offset=256)
    ranges = np.fromfile(file, "S8", 4 * count, offset=256 + 104 * count).reshape(4, count).T
    signals, ranges = _edf(file).signals, ranges[np.char.strip(labels) != b"EDF Annotations"]
    for index in indices:
        low, high, digital_low, digital_high = (float(cell.replace(b",", b".")) for cell in ranges[index])
        if digital_low == digital_high:
            raise damaged(file, f'the range of lead "{signals[index].label}" is empty')
        gain = (high - low) / (digital_high - digital_low)
        yield (signals[index].get_digital_slice(start, end) - digital_low) * gain + low


def _wfdb() -> Any:
    return optional("wfdb", "WFDB records", "signals")


def _segments(file: Path, record: Any) -> Iterator[tuple[Path, int, Any]]:
    """The file, the first frame and the header of each part of a record. A record with no segments is its one part."""
    if isinstance(record, _wfdb().SingleSegmentHeader):
        yield file, 0, record
        return
    first = 0
    for segment in record.segments:
        if segment.name != "~":
            yield (part := file.parent / f"{segment.name}.hea"), first, _wfdb().read_header(part)
        first += segment.n_frames


def _wfdb_header(file: Path) -> SignalHeader:
    record = _wfdb().read_header(file)
    files, _, parts = zip(*_segments(file, record), strict=True)
    signals = [each for part in parts for each in part.signals]
    data = dict.fromkeys(file.parent / each.file_name for each in signals if each.file_name != "~")
    if lost := [each.name for each in data if not each.is_file()]:
        raise InputError(
            f'"{file}" keeps its samples in {listed(lost)}, which is missing. '
            "Keep a record's files together, or save it as one EDF file."
        )
    frames = record.n_frames or len(_wfdb().read_record(file, layout="uniform", channels=[0]).signals.values)
    # Where the segments differ, the first lists the leads of all, and need not state their units.
    leads, stated = parts[0].signals, {each.name: each.units for each in reversed(signals) if each.name and each.units}
    return SignalHeader(
        leads=tuple(each.name or "" for each in leads),
        units=[each.units or stated.get(each.name, "") for each in leads],
        rates=[record.fs * (each.samples_per_frame or 1) for each in leads],
        seconds=frames / record.fs,
        files=tuple(dict.fromkeys([file, *files, *data])),
    )


def _wfdb_leads(file: Path, indices: Sequence[int], start: float, end: float) -> Iterator[np.ndarray]:
    """Each lead at its own rate, with all its segments in the header's unit."""
    record, header = _wfdb().read_header(file), read_header(file)
    parts = list(_segments(file, record))
    first, last = int(start * record.fs), None if end == header.seconds else int(np.ceil(end * record.fs))
    read = _wfdb().read_record(file, layout="expanded", channels=indices, start=first, stop=last, resolution=32).signals
    for index, lead, per_frame in zip(indices, read.values, read.samples_per_frame, strict=True):
        name = parts[0][2].signals[index].name
        for path, offset, part in parts[1:]:
            unit = next((each.units for each in part.signals if name and each.name == name), None) or ""
            own = slice(*(per_frame * max(frame - first, 0) for frame in (offset, offset + (part.n_frames or 0))))
            lead[own] *= unit_factor(unit, header.units[index], f'"{path}" has lead "{name}"')
        yield lead[round(start * header.rates[index]) - first * per_frame :]


def _resampled(lead: np.ndarray, factor: float) -> np.ndarray:
    """The lead with `factor` times as many samples, filtered against aliasing. Its gaps stay gaps."""
    if abs(factor - 1) < 1e-6:
        return lead
    from scipy.signal import resample_poly

    ratio = Fraction(max(factor, 1 / factor)).limit_denominator(1000)
    up, down = (ratio if factor > 1 else 1 / ratio).as_integer_ratio()
    # An offset would leave a ripple, as the filter's phases differ slightly in gain.
    level = (whole := _bridged(lead)).mean()
    values = (resample_poly(whole - level, up, down, padtype="edge") + level).astype(np.float32, copy=False)
    if whole is not lead:
        values[np.isnan(lead)[np.arange(len(values)) * down // up]] = np.nan
    return values


def _bridged(lead: np.ndarray) -> np.ndarray:
    """The lead with a straight line across each gap; the same array if it has no gap."""
    return pd.Series(lead).interpolate(limit_direction="both").to_numpy() if np.isnan(lead).any() else lead
