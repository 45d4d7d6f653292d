"""Recordings in WFDB and EDF files, and bringing them to one set of leads, rate and units."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasksets.common.cache import stamp
from tasksets.common.errors import InputError, counted, listed, optional
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import first_bytes
from tasksets.common.options import AnyPath, Names, names

SUFFIXES = (".hea", ".edf")
MAX_SAMPLES = 250_000_000  # Over the leads that are read: 1 GB as float32, or a day of 3 leads at 950 Hz.
_VOLTS = {"v": 1.0, "mv": 1e-3, "uv": 1e-6, "μv": 1e-6, "nv": 1e-9, "volt": 1.0, "millivolt": 1e-3, "microvolt": 1e-6}
_PASCALS = {"pa": 1.0, "kpa": 1e3, "mbar": 100.0, "mmhg": 133.322, "cmh2o": 98.0665}


class Header(NamedTuple):
    """What is known of a recording without its samples. `rates` has one for each lead, and `files` hold it all."""

    leads: tuple[str, ...]
    units: tuple[str, ...]
    rates: tuple[float, ...]
    seconds: float
    files: tuple[Path, ...]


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
        """Resampled, with its gaps bridged by straight lines."""
        array = np.stack(list(map(_bridged, self.array))) if np.isnan(self.array).any() else self.array
        return replace(self, array=_resampled(array, rate / self.rate) if rate and self.rate else array, rate=rate)

    def in_units(self, units: Sequence[str], name: str) -> "Signal":
        """Converted, wherever both units are known. `name` is what an error calls the recording."""
        if not units or not self.units or tuple(units) == tuple(self.units):
            return self
        factors = np.array(list(map(_factor, self.units, units)), np.float32)
        for place in np.flatnonzero(np.isnan(factors)).tolist():
            raise InputError(
                f'{name} has lead "{self.leads[place] if self.leads else place + 1}" in "{self.units[place]}", which '
                f'cannot be converted to "{units[place]}". Export it in those units.'
            )
        return replace(self, array=self.array * factors[:, None], units=units)


def read_signal(path: AnyPath, leads: Names | None = None) -> Signal:
    """Read a WFDB record, by its `.hea` file or its name, or an EDF file.

    An EDF file's slower leads are resampled to the rate of the fastest that is read.

    Args:
        leads: Those to read, in this order; by default all.
    """
    file = Path(path).expanduser().absolute()
    file = file if file.is_file() or not Path(f"{file}.hea").is_file() else Path(f"{file}.hea")
    header = read_header(file)
    places = places_of(names(leads) or header.leads, header.leads, f'"{file}"')
    rate = max(header.rates[place] for place in places)
    if (count := round(len(places) * rate * header.seconds)) > MAX_SAMPLES:
        raise InputError(
            f'"{file}" has {count:,} samples over {counted(len(places), "lead")}, and the limit is {MAX_SAMPLES:,}. '
            "Choose fewer with leads=, or split the recording and give its parts one bag=."
        )
    with decoding(file):
        if _is_edf(file):
            signals, array = _edf(file).signals, np.empty((len(places), round(rate * header.seconds)), np.float32)
            for row, place in zip(array, places, strict=True):
                row[:] = _resampled(signals[place].data, rate / header.rates[place])[: len(row)]
        else:
            array = _wfdb().read_record(file, layout="uniform", channels=places, resolution=32).signals.values.T
    return Signal(array, rate, [header.leads[place] for place in places], [header.units[place] for place in places])


def read_header(file: Path) -> Header:
    with decoding(file):
        return _header(file, stamp(file))


@lru_cache(2**15)
def _header(file: Path, _stamp: object) -> Header:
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


def _wfdb() -> Any:
    return optional("wfdb", "WFDB records", "signals")


def _edf(file: Path) -> Any:
    return optional("edfio", "EDF files", "signals").read_edf(file, lazy_load_data=True, header_encoding="latin-1")


def _edf_header(file: Path) -> Header:
    edf = _edf(file)
    # edfio puts the count that it finds in place of the one that the header states.
    if (stated := int(first_bytes(file)[236:244])) > edf.num_data_records:
        raise damaged(file, f"it has {edf.num_data_records:,} of its {stated:,} data records")
    if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
        raise InputError(f'"{file}" has breaks in its recording. Save each part as a file, and give them one bag=.')
    leads, units = tuple(edf.labels), tuple(each.physical_dimension for each in edf.signals)
    return Header(leads, units, tuple(each.sampling_frequency for each in edf.signals), edf.duration, (file,))


def _wfdb_header(file: Path) -> Header:
    record = _wfdb().read_header(file)
    parts = [file.parent / f"{each.name}.hea" for each in getattr(record, "segments", ()) if each.name != "~"]
    segments = list(map(_wfdb().read_header, parts)) or [record]
    data = [file.parent / each.file_name for part in segments for each in part.signals if each.file_name != "~"]
    if lost := [each.name for each in dict.fromkeys(data) if not each.is_file()]:
        raise InputError(
            f'"{file}" keeps its samples in {listed(lost)}, which is missing. '
            "Keep a record's files together, or save it as one EDF file."
        )
    signals = segments[0].signals  # Where the segments differ, the first lists the leads of all.
    frames = record.n_frames or len(_wfdb().read_record(file, layout="uniform", channels=[0]).signals.values)
    leads, units = tuple(each.name or "" for each in signals), tuple(each.units or "" for each in signals)
    return Header(leads, units, (record.fs,) * len(leads), frames / record.fs, (file, *parts, *dict.fromkeys(data)))


def numbered(leads: Sequence[str]) -> tuple[str, ...]:
    """The names, made distinct where a file repeats one or has none."""
    keys = list(map(lead_key, leads))
    return tuple(
        f"{lead} {keys[: place + 1].count(key)}".strip() if not key or key in keys[:place] else lead
        for place, (lead, key) in enumerate(zip(leads, keys, strict=True))
    )


@lru_cache(2**12)
def lead_key(lead: str) -> str:
    """What the spellings of a lead's name share.

    >>> lead_key("EEG FP1-REF") == lead_key("Fp1.") and lead_key("Lead aVR") == lead_key("AVR")
    True
    """
    bare = re.sub(r"^((eeg|ecg|ekg|lead)[\s_:-]+)+(?=\w)|[\s_-]+(ref|le)$", "", lead.strip().casefold())
    return re.sub(r"[\s._]+", "", bare)


def places_of(wanted: Sequence[str], leads: Sequence[str], name: str) -> list[int]:
    """Where each wanted lead is among `leads`. `name` is what an error calls the recording."""
    places = {lead_key(lead): place for place, lead in enumerate(leads)}
    if missing := [lead for lead in wanted if lead_key(lead) not in places]:
        raise InputError(
            f"{name} lacks the lead{'s' * (len(missing) > 1)} {listed(missing)}. It has {listed(leads, 30)}. "
            "Leave it out, or make the model of leads that all recordings have, with leads=."
        )
    return [places[lead_key(lead)] for lead in wanted]


def _factor(given: str, wanted: str) -> float:
    """NaN where the two measure different things."""
    given, wanted = (unicodedata.normalize("NFKC", unit).casefold().replace(" ", "") for unit in (given, wanted))
    if given == wanted or not given or not wanted:
        return 1.0
    return next((each[given] / each[wanted] for each in (_VOLTS, _PASCALS) if {given, wanted} <= {*each}), np.nan)


def _resampled(array: NDArray[Any], factor: float) -> NDArray[Any]:
    """Along the last axis, through a filter against aliasing."""
    if abs(factor - 1) < 1e-6:
        return array
    from scipy.signal import resample_poly

    down, up = Fraction(max(factor, 1 / factor)).limit_denominator(1000).as_integer_ratio()
    up, down = (up, down) if factor < 1 else (down, up)
    # An offset would leave a ripple, as the filter's phases differ slightly in gain.
    level = array.mean(axis=-1, keepdims=True)
    return (resample_poly(array - level, up, down, axis=-1, padtype="edge") + level).astype(np.float32, copy=False)


def _bridged(lead: NDArray[np.float32]) -> NDArray[np.float32]:
    gaps, lead = np.isnan(lead), lead.copy()
    lead[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), lead[~gaps])
    return lead
