"""The samples in a heap of DICOM files, such as a PACS export, from headers alone."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path

import numpy as np

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.formats import files_under, is_dicom
from tasksets.scans.dicom import series
from tasksets.scans.dicom.header import Examination, Header, read_header

NOT_DICOM, COPIES = "files that are not DICOM", "second copies of a slice"

_SLICED = ("CT", "MR", "PT")


@dataclass(frozen=True)
class Series(Examination):
    """One sample: the slices of a CT, MR or PET series, or any other file by itself.

    Two radiographs of one DICOM series are two of these, with one `series_uid`.

    Attributes:
        location: What `Files` takes: the one file, the folder if it holds these files alone, or else `files`.
    """

    files: tuple[Path, ...]
    location: Path | tuple[Path, ...]


@dataclass(frozen=True)
class Export:
    """The samples, in the order of their first files, and the count of other files by a plural phrase for why."""

    series: list[Series]
    skipped: dict[str, int]


def index_folder(folder: str | PathLike[str]) -> Export:
    """The samples among all the files under a folder, at any depth."""
    if not Path(folder).is_dir():
        raise InputError(f'"{folder}" is not a folder. Give the folder that holds the DICOM files.')
    return index_files(files_under(Path(folder)))


def index_files(files: Iterable[str | PathLike[str]], *, loose: bool = False) -> Export:
    """Group files into samples. One error names all DICOM files whose headers are damaged.

    `loose` is for files that a person sorted, as into class folders. There, the slices of a series are pictures of
    their own if they are spread over several folders or were picked from here and there in the scan.
    """
    paths = list(dict.fromkeys(map(Path, files)))
    found = for_all(lambda path: read_header(path) if is_dicom(path) else None, paths, "Reading DICOM headers")
    skipped = Counter(header.skip if header else NOT_DICOM for header in found if not header or header.skip)
    groups: dict[object, list[Header]] = {}
    for header in found:
        if header and not header.skip:
            groups.setdefault(_series_key(header), []).append(header)
    samples = []
    for headers in groups.values():
        if loose and _are_picked(headers):
            samples += [[header] for header in headers]
        else:
            samples.append(series.without_copies(headers))
            skipped[COPIES] += len(headers) - len(samples[-1])
    position = {path: index for index, path in enumerate(paths)}
    samples.sort(key=lambda headers: position[headers[0].path])
    crowd = Counter(path.parent for path in paths)
    return Export([_sample(headers, crowd) for headers in samples], dict(+skipped))


def _series_key(header: Header) -> object:
    if header.modality not in _SLICED or len(header.planes) != 1 or header.channels > 1:
        return header.path
    return header.series_key


def _are_picked(headers: list[Header]) -> bool:
    """Whether these are chosen slices. A scan that lost a few is still a scan, and is refused for the gap."""
    if len(headers) < 3 or len({header.path.parent for header in headers}) > 1:
        return True
    planes = [header.planes[0] for header in series.without_copies(headers)]
    gaps = np.diff(np.unique(series.depths(planes).round(3)))
    if len(gaps) < 2:
        return True
    thickness = planes[0].thickness
    return bool(np.mean(gaps < 1.25 * gaps.min()) <= 0.5 or (thickness and gaps.min() > 2.5 * thickness))


def _sample(headers: list[Header], crowd: Counter[Path]) -> Series:
    files, first = tuple(header.path for header in headers), headers[0]
    folder = first.path.parent
    location: Path | tuple[Path, ...] = files
    if len(files) == 1:
        location = first.path
    elif crowd[folder] == len(files) and set(files_under(folder)) == set(files):
        location = folder
    return Series(files, location, **{field.name: getattr(first, field.name) for field in fields(Examination)})
