"""DICOM slices as one volume, ordered by where they lie: names and instance numbers say nothing sure."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import is_dicom
from tasksets.common.limits import check_size
from tasksets.scans.dicom import pixels
from tasksets.scans.dicom.header import Header, Plane, read_header
from tasksets.scans.geometry import LPS_TO_RAS, Geometry, Grid, Volume, VoxelLayout
from tasksets.scans.scaling import Pixels, between, volume_range

_SAME_PLACE = 0.001  # Millimetres.


@dataclass(frozen=True)
class Stack:
    """Slices in order, each a file and a frame of it, on a grid that is stored as `[columns, rows, slices]`."""

    name: Path
    slices: list[tuple[Header, int]]
    grid: Grid

    def read(self) -> Volume:
        return self.grid.volume(self._gather(lambda header: pixels.real_values(header)[0], np.float32))

    def labels(self) -> NDArray[Any]:
        """A mask's values, `[slices, height, width]`."""
        return self.grid.volume(self._gather(lambda header: pixels.labels(header)[..., 0], np.float64)).slices()

    def frames(self, window: str | None) -> Pixels:
        """The volume as a viewer shows it: `[slices, height, width, 1]`, from 0 to 1."""
        headers, padding = [header for header, _ in self.slices], {}
        for header in headers:
            pixels.check_hounsfield(header, window)

        def real(header: Header) -> Pixels:
            values, padding[header.path] = pixels.real_values(header)
            return values

        values = self._gather(real, np.float32)
        padded = self._gather(lambda header: padding[header.path], np.bool_)
        content = values.T[~padded.T] if padded.any() and not padded.all() else values.T
        black, white = volume_range(self.name, content, max(header.units for header in headers), window)
        shown = between(self.grid.volume(values).slices(), black, white)[..., None]
        return 1 - shown if headers[0].negative and window is None else shown

    def _gather(self, read: Callable[[Header], NDArray[Any]], dtype: type) -> NDArray[Any]:
        """What `read` gives for each file, as one array `[columns, rows, slices]`."""
        indices: dict[Path, list[int]] = {}
        for index, (header, _) in enumerate(self.slices):
            indices.setdefault(header.path, []).append(index)
        stored: NDArray[Any] = np.empty((len(self.slices), *self.slices[0][0].shape[1:]), dtype)

        def fill(own: list[int]) -> None:
            stored[own] = read(self.slices[own[0]][0])[[self.slices[index][1] for index in own]]

        for_all(fill, indices.values())
        return stored.T


def one_series(name: Path, files: Sequence[Path]) -> list[Header]:
    """The headers of the only series among `files`, leaving out scouts, reports, copies and what is not DICOM."""
    found = for_all(lambda file: read_header(file) if is_dicom(file) else None, files)
    images = [header for header in found if header and header.shape[1]]
    if not images:
        raise InputError(
            f'"{name}" holds no DICOM image. A folder stands for one DICOM series; name other files singly.'
        )
    headers = without_copies([header for header in images if not header.skip] or images)
    if (patients := len({header.patient_id for header in headers})) > 1:
        raise InputError(f'"{name}" holds DICOM series of {patients} patients. Give each series a folder of its own.')
    if len(counts := Counter(header.series_key for header in headers)) > 1:
        titles = {header.series_key: header.description or header.series_uid or header.path.name for header in headers}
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
    slices = [slices[index] for index in np.argsort(depths([header.planes[frame] for header, frame in slices]))]
    planes = [header.planes[frame] for header, frame in slices]
    step = _step(name, planes, [header.path.name for header, _ in slices]) if len(planes) > 1 else None
    files = tuple(header.path for header in headers)
    return Stack(name, slices, grid_of(name, planes[0], step, (len(slices), rows, columns), files))


def grid_of(
    name: Path, first: Plane, step: NDArray[np.float64] | None, shape: tuple[int, ...], files: tuple[Path, ...] = ()
) -> Grid:
    """The grid of `[slices, rows, columns]` that lie `step` apart, which is None for a single slice."""
    check_size(name, *shape)
    normal = _normal(first)
    step = normal * (first.thickness or 1) if step is None else step
    # ITK cannot hold the shear of a tilted gantry, and stacks such slices along their normal.
    steps = (step, normal * np.linalg.norm(step), normal * (normal @ step))
    return Grid.upright(name, VoxelLayout(shape[::-1], [_affine(first, each) for each in steps], dicom_files=files))


def flat(header: Header) -> Geometry:
    """The geometry of a picture or film, which has a place in the patient only if it is one slice of a scan."""
    if len(header.planes) != 1:
        return Geometry.flat(header.shape)
    (plane,) = header.planes
    return Geometry.flat(header.shape, _affine(plane, _normal(plane) * (plane.thickness or 1)))


def _affine(first: Plane, step: NDArray[np.float64]) -> NDArray[np.float64]:
    along, down = np.reshape(first.directions, (2, 3)) * np.array(first.spacing)[::-1, None]
    return LPS_TO_RAS @ np.vstack([np.column_stack([along, down, step, first.origin]), [0, 0, 0, 1]])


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
    """The vector from one slice to the next. Under a tilted gantry, it is not along their normal."""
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
