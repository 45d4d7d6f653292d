"""DICOM slices as one volume, ordered by where they lie: names and instance numbers say nothing sure."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import is_dicom
from tasksets.common.limits import check_size
from tasksets.scans.dicom import pixels
from tasksets.scans.dicom.header import Header, Plane, read_header
from tasksets.scans.geometry import LPS_TO_RAS, Affine, Grid, Volume
from tasksets.scans.scaling import Pixels, between, volume_range

Slice = tuple[Header, int, Plane]  # A file, the number of a frame in it, and where that lies.
_SAME_PLACE = 0.001  # Millimetres.


@dataclass(frozen=True)
class Stack:
    """Slices in order, on a grid that is stored as `[columns, rows, slices]`.

    Attributes:
        headers, numbers: For each slice, the header of its file and the number of its frame there.
    """

    name: Path
    headers: Sequence[Header]
    numbers: Sequence[int]
    grid: Grid

    def read(self) -> Volume:
        return self.grid.volume(self._gather(pixels.real_values).data)

    def labels(self) -> np.ndarray:
        """A mask's values, `[slices, height, width]`."""
        return self.grid.frames(self._gather(pixels.labels).data)

    def frames(self, window: str | None) -> Pixels:
        """The volume as a viewer shows it: `[slices, height, width, 1]`, from 0 to 1."""
        for header in self.headers:
            pixels.check_hounsfield(header, window)
        values = self._gather(pixels.real_values)
        content = values.T.compressed() if 0 < values.count() < values.size else values.data.T
        black, white = volume_range(self.name, content, max(header.units for header in self.headers), window)
        shown = between(self.grid.frames(values.data), black, white)[..., None]
        return 1 - shown if self.headers[0].negative and window is None else shown

    def _gather(self, read: Callable[[Header], np.ndarray]) -> np.ma.MaskedArray:
        """What `read` gives for each file, as one array `[1, columns, rows, slices]`."""
        files = dict.fromkeys(self.headers)
        decoded = dict(zip(files, for_all(read, files), strict=True))
        return np.ma.stack([decoded[each][frame] for each, frame in zip(self.headers, self.numbers, strict=True)]).T


def one_series(name: Path, files: Sequence[Path]) -> list[Header]:
    """The headers of the only series among `files`, leaving out scouts, reports, copies and what is not DICOM."""
    found = for_all(lambda file: read_header(file) if is_dicom(file) else None, files)
    images = [header for header in found if header and header.shape[1]]
    if not images:
        raise InputError(
            f'"{name}" holds no DICOM image. A folder stands for one DICOM series; name other files singly.'
        )
    headers = without_copies([header for header in images if not header.skip] or images)
    if (patients := len({header.tags["patient"] for header in headers})) > 1:
        raise InputError(f'"{name}" holds DICOM series of {patients} patients. Give each series a folder of its own.')
    if len(counts := Counter(header.series_key for header in headers)) > 1:
        titles = {each.series_key: each.tags["series"] or each.tags["series_uid"] or each.path.name for each in headers}
        names = (f"{titles[key]} ({counted(count, 'file')})" for key, count in counts.items())
        raise InputError(f'"{name}" holds {len(counts)} DICOM series: {listed(names)}. Give each a folder of its own.')
    for_all(Header.check, headers)
    return headers


def without_copies(headers: Sequence[Header]) -> list[Header]:
    """Each slice once, where an export ran twice. Anonymisers may give all files one UID, so its place must match."""
    kept: dict[object, Header] = {}
    for header in headers:
        known = header.instance[0] and header.planes
        kept.setdefault((header.series_key, header.instance, header.planes) if known else header.path, header)
    return list(kept.values())


def depths(planes: Sequence[Plane]) -> NDArray[np.float64]:
    """How far each plane lies along the first one's normal."""
    return np.array([plane.origin for plane in planes]) @ planes[0].normal


def gaps_between(planes: Sequence[Plane]) -> NDArray[np.float64]:
    """The distances from each position that a plane has to the next, along the first one's normal."""
    return np.diff(np.unique(depths(planes).round(3)))


def is_stack(headers: Sequence[Header]) -> bool:
    """Whether these are the slices of a volume: several files, or one whose frames lie side by side in space."""
    first, *others = headers
    return bool(others or (first.planes and first.channels == 1 and np.ptp(depths(first.planes)) > _SAME_PLACE))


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
    slices = _alike(name, [(header, frame, plane) for header in headers for frame, plane in enumerate(header.planes)])
    order = depths([plane for *_, plane in slices]).argsort()
    owners, numbers, planes = zip(*(slices[index] for index in order), strict=True)
    _check_spacing(name, planes, [header.path.name for header in owners])
    files = tuple(header.path for header in headers)
    return Stack(
        name, owners, numbers, grid_of(name, planes[0], planes[-1], (len(planes), *owners[0].shape[1:]), files)
    )


def grid_of(name: Path, first: Plane, last: Plane, shape: tuple[int, ...], files: tuple[Path, ...] = ()) -> Grid:
    """The grid of `[slices, rows, columns]` that lie evenly from one plane to another."""
    check_size(name, *shape)
    normal, gaps = first.normal, shape[0] - 1
    step = np.subtract(last.origin, first.origin) / gaps if gaps else normal * (first.thickness or 1)
    # ITK cannot hold the shear of a tilted gantry, and stacks such slices along their normal.
    steps = (step, normal * np.linalg.norm(step), normal * (normal @ step))
    return Grid.of_volume(name, shape[::-1], [_affine(first, each) for each in steps], dicom_files=files)


def flat(header: Header) -> Grid:
    """The grid of a picture or film, which has a place in the patient only if it is one slice of a scan."""
    if len(header.planes) != 1:
        return Grid.flat(header.shape)
    (plane,) = header.planes
    return Grid.flat(header.shape, _affine(plane, plane.normal * (plane.thickness or 1)), placed=True)


def _affine(first: Plane, step: NDArray[np.float64]) -> Affine:
    along, down = np.reshape(first.directions, (2, 3)) * np.array(first.spacing)[::-1, None]
    return LPS_TO_RAS @ np.vstack([np.column_stack([along, down, step, first.origin]), [0, 0, 0, 1]])


def _alike(name: Path, slices: list[Slice]) -> list[Slice]:
    """The slices, which must agree in size and tilt; less the one overview that scanners put before a reformat."""
    layouts = np.array([(*plane.directions, *plane.spacing, *header.shape[1:]) for header, _, plane in slices])
    deviations = np.abs(layouts - np.median(layouts, axis=0))
    odd = deviations.max(axis=1) > 0.002
    is_overview = odd.sum() == 1 and deviations[:, :6].max() > 0.3 and len(slices) > 3
    if odd.any() and not is_overview:
        files = dict.fromkeys(header.path.name for header, _, _ in compress(slices, odd))
        raise InputError(
            f'The slices of "{name}" differ in size, pixel spacing or orientation: see {listed(files, 4)}. '
            "Give each stack a folder of its own."
        )
    return list(compress(slices, ~odd))


def _check_spacing(name: Path, planes: Sequence[Plane], files: list[str]) -> None:
    """Refuse ordered slices that do not lie evenly along one line. Under a tilted gantry, that is not their normal."""
    if not len(gaps := np.diff(depths(planes))):
        return
    if gaps.min() < _SAME_PLACE:
        at = gaps.argmin()
        raise InputError(
            f'"{name}" has more than one slice at the same position, in {listed(dict.fromkeys(files[at : at + 2]))}: '
            "duplicates, or several phases, echoes or time points. Keep one of each."
        )
    origins = np.array([plane.origin for plane in planes])
    even, step = np.linspace(origins[0], origins[-1], len(planes), retstep=True)
    # Rounded positions stray by a few percent of a step; one missing slice moves some by a third or more.
    if np.linalg.norm(origins - even, axis=1).max() > 0.2 * np.linalg.norm(step):
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = np.abs(gaps - usual).argmax()
        raise InputError(
            f'The slices of "{name}" are unevenly spaced or out of line: the gap between "{files[at]}" and '
            f'"{files[at + 1]}" is {gaps[at]:.3g} mm, and the usual one {usual:.3g} mm. '
            "If a slice is missing, export the series again; otherwise resample it to NIfTI."
        )
