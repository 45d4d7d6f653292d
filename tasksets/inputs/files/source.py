"""Pictures and volumes that stay on disk until they are needed."""

import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.cache import DiskCache, digest_of, stamp
from tasksets.common.errors import InputError, listed
from tasksets.common.faults import decoding, for_all
from tasksets.common.formats import Format, data_files, files_under, recognise
from tasksets.inputs.base import PictureSource, Rows, Source
from tasksets.scans.decode import Location, LocationLike, as_location, layout, name_of, read_frames
from tasksets.scans.geometry import Grid
from tasksets.scans.pacs import index_folder
from tasksets.scans.uploads import copy_into

_KEY_PREFIX = "2"  # Labelling sheets know their cases by keys that were made with it, so it must stay.
# Raise a format's number when its files would decode differently, so that no features cached of them are used again.
_DECODING: dict[Format | None, int] = {"dicom": 3, "nifti": 3}
_SERIES = "series UID"
_SAVE_EVERY = 256
_SMALL = 2**20
_MANY = 1000  # Fewer keys than this are an episode's or a batch's, and not worth setting up a bar for.


class _Digested(NamedTuple):
    """What is remembered of a file, for as long as its `stamp` stays the same."""

    stamp: tuple[int, ...]
    digest: str
    format: Format | None
    data_files: list[Path]


# Threads share these without a lock: two that race store the same value.
_digests: dict[Path, _Digested] = {}
_identities: dict[str, str] = {}


class _Scratch:
    """A private temporary folder, which is erased once nothing holds this."""

    def __init__(self) -> None:
        self.folder = Path(mkdtemp(prefix="metamed-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


class Files(PictureSource):
    """Each input is a file, the folder of a DICOM series, or a tuple of the files of one.

    `scratch` keeps alive any temporary folders that the files lie in.
    """

    def __init__(self, locations: Iterable[LocationLike], scratch: object = None) -> None:
        self._scratch = scratch
        self.locations: list[Location] = [
            location.absolute() if isinstance(location, Path) else tuple(file.absolute() for file in location)
            for location in map(as_location, locations)
        ]

    @classmethod
    def of_uploads(cls, uploads: Sequence[Any]) -> "Files":
        """A source of open binary files or their bytes, which are copied to private files and read as any file is."""
        scratch = _Scratch()
        return cls((copy_into(scratch.folder, each) for each in uploads), scratch)

    def __len__(self) -> int:
        return len(self.locations)

    def take(self, rows: Rows) -> "Files":
        return Files((self.locations[row] for row in rows), self._scratch)

    def concatenate(self, sources: Sequence[Any]) -> Source:
        if not all(isinstance(source, Files) for source in sources):
            return super().concatenate(sources)
        return Files((each for source in sources for each in source.locations), [each._scratch for each in sources])

    def grid(self, row: int) -> Grid | None:
        return layout(self.locations[row])[1]

    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        frames = read_frames(self.locations[row], window)
        # This spares `identities` a second decoding. A large input would lose more by it whenever nobody asks.
        if window is None and frames.size <= _SMALL and (key := key_of(self.locations[row])) not in _identities:
            _identities[key] = _identity(frames.copy())
        return frames

    def keys(self, rows: Rows) -> list[str]:
        """A digest of each input's bytes, and how they decode. After the first time, it costs a `stat` a file."""
        return self._for_each(_decoded_key, rows)

    def _for_each(self, key: Callable[[Location], str], rows: Rows) -> list[str]:
        return for_all(key, [self.locations[row] for row in rows], "Reading files" if len(rows) >= _MANY else "")

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of what each input shows, which its copies share whatever their format and header."""
        locations = [self.locations[row] for row in rows]
        cache, fresh = DiskCache("identities"), {}
        keys = self._for_each(_key_if_any, rows)
        if unknown := [key for key in keys if key and key not in _identities]:
            _identities.update({key: value.decode() for key, value in cache.get(unknown).items()})

        def identify(location: Location) -> None:
            if (key := key_of(location)) not in _identities:
                _identities[key] = _identity(read_frames(location))
                fresh[key] = _identities[key].encode()
            if len(fresh) == _SAVE_EVERY:
                cache.put(fresh)
                fresh.clear()

        if left := [location for location, key in zip(locations, keys, strict=True) if key not in _identities]:
            try:
                for_all(identify, left, "Looking for copies")
            finally:  # One bad file must not cost the work done on the others.
                cache.put(fresh)
        return [_identities[key or key_of(location)] for location, key in zip(locations, keys, strict=True)]

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        """A DICOM series that shares its folder has no path: its first file's would be read as that slice alone."""
        locations = [self.locations[row] for row in rows]
        if not any(isinstance(each, tuple) for each in self.locations):
            return {"path": [os.path.normpath(name_of(each)) for each in locations]}
        found = index_folder(self._export).series
        counts = pd.Series([series.series_uid for series in found]).value_counts()
        named = {series.location: series for series in found if series.series_uid and counts[series.series_uid] == 1}
        if nameless := [name_of(each) for each in locations if each not in named]:
            raise InputError(
                f"Some DICOM series share a folder, so the sheet has to name all cases by their series UID under "
                f'"{self._export}", and {listed(nameless, 3)} has none of its own there. Give each series a folder.'
            )
        return {
            "accession": [named[each].accession for each in locations],
            _SERIES: [named[each].series_uid for each in locations],
        }

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"files": str(self._export)} if _SERIES in header else {}

    def sheet_keys(self, rows: Rows, patients: pd.Series) -> list[str]:
        """The key of each case in a labelling sheet. Copies of a file are one case."""
        return self._for_each(key_of, rows)

    @property
    def _export(self) -> Path:
        folders = {
            each if isinstance(each, Path) and each.is_dir() else name_of(each).parent for each in self.locations
        }
        return Path(os.path.commonpath(folders))


def forget(folder: Path) -> None:
    """Drop what is remembered of a folder's files, which are about to be deleted."""
    if files := [file for file in files_under(folder) if file in _digests]:
        for location in (folder, *files):
            _identities.pop(_key_if_any(location), None)
        for file in files_under(folder):
            _digests.pop(file, None)


def key_of(location: Location) -> str:
    """A digest of the bytes of an input's files."""
    if isinstance(location, tuple):
        digests = for_all(_digest, location)
    else:
        digests = [_digest(location)] if location in _digests or not location.is_dir() else _folder_digests(location)
    return digest_of("".join([_KEY_PREFIX, *sorted(digests)]))


def _decoded_key(location: Location) -> str:
    """The input's key, with the number of its format's decoding if that has ever changed."""
    key = key_of(location)
    file = _digests.get(location) if isinstance(location, Path) else None
    number = _DECODING.get(file.format if file else "dicom")  # Several files or a folder are a series.
    return f"{key}-{number}" if number else key


def _folder_digests(folder: Path) -> list[str]:
    return for_all(_digest, files_under(folder))


def _key_if_any(location: Location) -> str:
    """The input's key; empty for a missing file, whose error then waits to be raised with those of damaged ones."""
    try:
        return key_of(location)
    except InputError:
        return ""


def _digest(path: Path, with_data: bool = True) -> str:
    try:
        now = stamp(path)
    except OSError:
        with decoding(path):  # Words the error. It is too slow to enter for every file.
            raise
    if (known := _digests.get(path)) is None or known.stamp != now:
        with decoding(path), path.open("rb") as file:
            form = recognise(path, file.peek(1024)[:1024])
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            known = _digests[path] = _Digested(now, digest, form, data_files(path))
    # The headers of two volumes are often the same bytes, and only their data files differ.
    return known.digest + "".join(_digest(file, with_data=False) for file in known.data_files if with_data)


def _identity(frames: NDArray[np.float32]) -> str:
    """A digest of the frames at 8 bits, and in grey where that loses nothing, whatever their depth and colour mode.

    It overwrites `frames`.
    """
    frames *= 255
    levels = np.rint(frames, out=frames).astype(np.uint8)
    if all(np.array_equal(levels[..., 0], levels[..., channel]) for channel in range(1, levels.shape[-1])):
        levels = levels[..., :1]
    return digest_of(str(levels.shape).encode() + levels.tobytes())
