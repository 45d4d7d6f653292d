"""The samples in a heap of DICOM files, such as a PACS export, from headers alone."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.formats import files_under, is_dicom
from tasksets.scans.decode import Location
from tasksets.scans.dicom import series
from tasksets.scans.dicom.header import Header, read_header

NOT_DICOM, COPIES = "files that are not DICOM", "second copies of a slice"

_SLICED = ("CT", "MR", "PT")


class Sample(NamedTuple):
    """The slices of a CT, MR or PET series, or any other file by itself.

    Two radiographs of one DICOM series are two samples, with one series UID.

    Attributes:
        location: What `Files` takes: the one file, the folder if it holds the slices alone, or else all of them.
        first: The first of its files.
        tags: Those of its `Header`; none where it has no header that can be read.
    """

    location: Location
    first: Path
    tags: Mapping[str, str]

    @classmethod
    def of_file(cls, file: Path) -> "Sample":
        return cls(file, file, {})


class Export(NamedTuple):
    """What `index_files` finds.

    Attributes:
        skipped: The count of the files that are no samples, by a plural phrase for why.
        damaged: The files whose headers cannot be read, and which are part of no sample.
    """

    samples: list[Sample]
    skipped: Counter[str]
    damaged: list[Path]


def index_folder(folder: Path, keep_bad: bool = False) -> Export:
    """The samples among all the files under a folder, at any depth."""
    if not folder.is_dir():
        raise InputError(f'"{folder}" is not a folder. Give the folder that holds the DICOM files.')
    export = index_files(files_under(folder), keep_bad=keep_bad)
    if not export.samples and not export.damaged:
        raise InputError(f'"{folder}" holds no DICOM images. Check the folder.')
    return export


def index_files(files: Sequence[Path], *, loose: bool = False, keep_bad: bool = False) -> Export:
    """Group files into samples. One error names all DICOM files whose headers are damaged.

    Args:
        loose: For files that a person sorted, as into class folders. There, the slices of a series are pictures of
            their own if they are spread over several folders or were picked from here and there in the scan.
        keep_bad: Do not refuse a damaged file now. It may be a slice of any series beside it, so it joins each of
            those, which then fail when they are decoded.
    """
    groups, skipped, damaged = defaultdict(list), Counter[str](), []

    def sort(file: Path) -> None:
        try:
            header = read_header(file) if is_dicom(file) else None
        except InputError:
            if not keep_bad:
                raise
            damaged.append(file)
            return
        if not header or header.skip:
            skipped[header.skip if header else NOT_DICOM] += 1
        else:
            is_slice = header.tags["modality"] in _SLICED and len(header.planes) == header.channels == 1
            groups[header.series_key if is_slice else file].append(header)

    for_all(sort, files, "Reading DICOM headers")
    samples, crowd, joined = [], Counter(file.parent for file in files), set()
    for headers in groups.values():
        if loose and _are_picked(headers):
            samples += [Sample(header.path, header.path, header.tags) for header in headers]
            continue
        own = tuple(header.path for header in series.without_copies(headers))
        skipped[COPIES] += len(headers) - len(own)
        first = own[0]
        if len(own) == 1:
            location: Location = first
        elif crowd[first.parent] == len(own) and set(files_under(first.parent)) == set(own):
            location = first.parent
        else:
            location = (*own, *(file for file in damaged if file.parent == first.parent))
            joined.add(first.parent)
        samples.append(Sample(location, first, headers[0].tags))
    return Export(samples, skipped, [file for file in damaged if file.parent not in joined])


def _are_picked(headers: list[Header]) -> bool:
    """Whether these are chosen slices. A scan that lost a few is still a scan, and is refused for the gap."""
    if len(headers) < 3 or len({header.path.parent for header in headers}) > 1:
        return True
    planes = [header.planes[0] for header in headers]
    if len(gaps := series.gaps_between(planes)) < 2:
        return True
    return bool(np.mean(gaps < 1.25 * gaps.min()) <= 0.5 or 0 < 2.5 * planes[0].thickness < gaps.min())
