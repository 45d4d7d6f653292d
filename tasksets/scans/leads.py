"""The names and units of a recording's leads, which each device spells in its own way."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tasksets.common.errors import InputError, listed

_VOLTS = {"v": 1.0, "mv": 1e-3, "uv": 1e-6, "μv": 1e-6, "nv": 1e-9, "volt": 1.0, "millivolt": 1e-3, "microvolt": 1e-6}
_PASCALS = {"pa": 1.0, "kpa": 1e3, "mbar": 100.0, "mmhg": 133.322, "cmh2o": 98.0665}


class _Name(NamedTuple):
    """A lead's name in parts, such as "eeg", "fp1" and "ref". The modality and the reference may be empty."""

    modality: str
    electrode: str
    reference: str


@lru_cache(2**12)
def _parsed(lead: str) -> _Name:
    pattern = r"(?s)^(?:(eeg|ecg)[\s_:-]+(?=\w)|lead[\s_:-]+(?=\w))*(.*?)(?:[\s_-]+(ref|le))?$"
    modality, electrode, reference = re.findall(pattern, lead.strip().casefold().replace("ekg", "ecg"))[0]
    return _Name(modality, re.sub(r"[\s._]+", "", electrode), reference)


def numbered(leads: Sequence[str]) -> tuple[str, ...]:
    """The names, made distinct where a file repeats one or has none."""
    counts, names = Counter[_Name](), []
    for lead in leads:
        counts[name := _parsed(lead)] += 1
        names.append(lead if name.electrode and counts[name] == 1 else f"{lead} {counts[name]}".strip())
    return tuple(names)


def index_of(wanted: str, leads: Sequence[str]) -> int | None:
    """The position of the one lead that this name means, or None.

    >>> index_of("Fp1.", ["EEG FP1-REF"]), index_of("EKG 1", ["EEG 1", "ECG 1"]), index_of("ECG 1", ["EEG 1"])
    (0, 1, None)
    """
    name, known = _parsed(wanted), list(map(_parsed, leads))
    if name in known:
        return known.index(name)
    alike = [
        index
        for index, other in enumerate(known)
        if other.electrode == name.electrode and {other.modality, name.modality} != {"eeg", "ecg"}
    ]
    return alike[0] if len(alike) == 1 else None


def indices_of(wanted: Sequence[str], leads: Sequence[str], name: str) -> list[int]:
    """The position of each wanted lead among `leads`. `name` is what an error calls the recording."""
    found = [index_of(lead, leads) for lead in wanted]
    if missing := [lead for lead, index in zip(wanted, found, strict=True) if index is None]:
        raise InputError(
            f"{name} lacks the lead{'s' * (len(missing) > 1)} {listed(missing)}. It has {listed(leads, 30)}. "
            "Leave it out, or make the model of leads that all recordings have, with leads=."
        )
    return [index for index in found if index is not None]


def usual_leads(recordings: Iterable[tuple[str, ...]]) -> list[str]:
    """The leads that at least half of the recordings have, each as it is first spelled."""
    montages, counts = Counter(recordings), Counter[str]()
    for leads, count in montages.items():
        spelled = {index_of(lead, leads): lead for lead in counts}
        counts.update({spelled.get(index, lead): count for index, lead in enumerate(leads)})
    least = min(montages.total() / 2, max(counts.values(), default=0))
    return [lead for lead, count in counts.items() if count >= least]


def unit_factor(given: str, wanted: str, what: str) -> float:
    """The factor from one unit to another; 1 if either is not known. `what` starts the error's sentence."""
    old, new = (unicodedata.normalize("NFKC", unit).casefold().replace(" ", "") for unit in (given, wanted))
    if old == new or not old or not new:
        return 1.0
    for sizes in _VOLTS, _PASCALS:
        if old in sizes and new in sizes:
            return sizes[old] / sizes[new]
    raise InputError(f'{what} in "{given}", which cannot be converted to "{wanted}". Export it in those units.')
