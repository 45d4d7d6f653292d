"""DICOM slices as one volume, ordered by where they lie: names and instance numbers say nothing sure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import is_dicom
from tasksets.common.limits import check_size
from tasksets.scans import dicom
from tasksets.scans.dicom import Header, Plane
from tasksets.scans.geometry import LPS_TO_RAS, Grid, Volume

_SAME_PLACE = 0.001  # Millimetres.


@dataclass(frozen=True)
class Stack:
    """Slices in order, each a file and a frame of it, on a grid of `[columns, rows, slices]`."""

    name: Path
    slices: list[tuple[Header, int]]
    grid: Grid

    def read(self) -> Volume:
        places: dict[Path, list[int]] = {}
        for place, (header, _) in enumerate(self.slices):
            places.setdefault(header.path, []).append(place)
        stored = np.empty(self.grid.shape[::-1], np.float32)

        def fill(own: list[int]) -> None:
            stored[own] = dicom.real_values(self.slices[own[0]][0])[[self.slices[place][1] for place in own]]

        for_all(fill, places.values())
        return self.grid.volume(self.name, stored.T)


def one_series(name: Path, files: Sequence[Path]) -> list[Header]:
    """The headers of the only series among `files`, leaving out scouts, reports, copies and what is not DICOM."""
    found = for_all(lambda file: dicom.read_header(file) if is_dicom(file) else None, files)
    images = [header for header in found if header and header.shape[1]]
    if not images:
        raise InputError(
            f'"{name}" holds no DICOM image. A folder stands for one DICOM series; name other files singly.'
        )
    headers = without_copies([header for header in images if not header.skip] or images)
    series = Counter((header.series_uid, header.description) for header in headers)
    if len(uids := {uid for uid, _ in series}) > 1:
        names = (f"{text or uid} ({counted(count, 'file')})" for (uid, text), count in series.items())
        raise InputError(f'"{name}" holds {len(uids)} DICOM series: {listed(names)}. Give each a folder of its own.')
    for_all(Header.check, headers)
    return headers


def without_copies(headers: Sequence[Header]) -> list[Header]:
    """Each slice once, where an export ran twice. Anonymisers may give all files one UID, so its place must match."""
    kept: dict[object, Header] = {}
    for header in headers:
        known = header.instance[0] and header.planes
        kept.setdefault((header.series_uid, header.instance, header.planes) if known else header.path, header)
    return list(kept.values())


def depths(planes: Sequence[Plane]) -> NDArray[np.float64]:
    """How far each plane lies along the first one's normal."""
    return np.array([plane.origin for plane in planes]) @ _normal(planes[0])


def is_volume(header: Header) -> bool:
    """Whether a file's own frames lie side by side in space, as against a picture or a film."""
    if len(header.planes) < 2 or header.channels > 1:
        return False
    return bool(np.ptp(depths(header.planes)) > _SAME_PLACE)


def stack(name: Path, headers: Sequence[Header]) -> Stack:
    """Order the slices, and refuse those that do not fill one regular grid."""
    for header in headers:
        if not header.planes:
            raise InputError(
                f'"{header.path}" does not say where it lies in the patient (position, orientation and pixel spacing), '
                "so it is no slice of a volume. Give such files one by one, as pictures."
            )
        if header.channels > 1:
            raise InputError(f'"{header.path}" is in colour, so it is no slice of a volume. Give it as a picture.')
    slices = _alike(name, [(header, frame) for header in headers for frame in range(header.shape[0])])
    _, rows, columns = slices[0][0].shape
    check_size(name, len(slices), rows, columns)
    slices = [slices[index] for index in np.argsort(depths([header.planes[frame] for header, frame in slices]))]
    planes = [header.planes[frame] for header, frame in slices]
    first, affine = planes[0], np.eye(4)
    affine[:3, 0] = np.multiply(first.directions[:3], first.spacing[1])
    affine[:3, 1] = np.multiply(first.directions[3:], first.spacing[0])
    affine[:3, 2] = _step(name, planes, [header.path.name for header, _ in slices])
    affine[:3, 3] = first.origin
    return Stack(name, slices, Grid((columns, rows, len(slices)), LPS_TO_RAS @ affine))


def _normal(plane: Plane) -> NDArray[np.float64]:
    return np.cross(plane.directions[:3], plane.directions[3:])


def _alike(name: Path, slices: list[tuple[Header, int]]) -> list[tuple[Header, int]]:
    """The slices, which must agree in size and tilt; less the one overview that scanners put before a reformat."""
    layouts = np.array([(*h.planes[i].directions, *h.planes[i].spacing, *h.shape[1:]) for h, i in slices])
    differs = np.abs(layouts - np.median(layouts, axis=0)) > 0.002
    odd = differs.any(axis=1)
    across = np.abs(layouts - np.median(layouts, axis=0))[:, :6].max(axis=1) > 0.3
    if odd.any() and not (odd.sum() == 1 and across.any() and len(slices) > 3):
        files = dict.fromkeys(slices[index][0].path.name for index in np.flatnonzero(odd))
        raise InputError(
            f'The slices of "{name}" differ in size, pixel spacing or orientation: see {listed(files, 4)}. '
            "Give each stack a folder of its own."
        )
    return [one for one, left_out in zip(slices, odd, strict=True) if not left_out]


def _step(name: Path, planes: list[Plane], files: list[str]) -> NDArray[np.float64]:
    """From one slice to the next. Under a tilted gantry, that is not along their normal."""
    if len(planes) == 1:
        return _normal(planes[0]) * (planes[0].thickness or 1)
    gaps = np.diff(depths(planes))
    if gaps.min() < _SAME_PLACE:
        at = int(gaps.argmin())
        raise InputError(
            f'"{name}" has more than one slice at the same position, in {listed(dict.fromkeys(files[at : at + 2]))}: '
            "duplicates, or several phases, echoes or time points. Keep one of each."
        )
    origins = np.array([plane.origin for plane in planes])
    step = (origins[-1] - origins[0]) / len(gaps)
    # Rounded positions stray by a few percent of a step; one missing slice moves some by a third or more.
    astray = np.linalg.norm(origins - np.linspace(origins[0], origins[-1], len(planes)), axis=1)
    if astray.max() > 0.2 * np.linalg.norm(step):
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = int(np.abs(gaps - usual).argmax())
        raise InputError(
            f'The slices of "{name}" are unevenly spaced or out of line: the gap between "{files[at]}" and '
            f'"{files[at + 1]}" is {gaps[at]:.3g} mm, and the usual one {usual:.3g} mm. '
            "If a slice is missing, export the series again; otherwise resample it to NIfTI."
        )
    return step
