"""Pictures and volumes that stay on disk until they are needed."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tasksets.common.cache import DiskCache, digest_of, stamp
from tasksets.common.errors import InputError, listed
from tasksets.common.faults import decoding, for_all
from tasksets.common.formats import Format, data_files, files_under, recognise
from tasksets.inputs.base import PictureSource, Rows
from tasksets.inputs.lists import ListSource
from tasksets.scans.decode import Location, layout, name_of, read_frames
from tasksets.scans.geometry import Grid
from tasksets.scans.pacs import index_folder
from tasksets.scans.scaling import Pixels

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
_digests: dict[Location, _Digested] = {}
_identities: dict[str, str] = {}


class Files(ListSource, PictureSource):
    """Each input is a file, the folder of a DICOM series, or a tuple of the files of one. All paths are absolute."""

    @property
    def locations(self) -> Sequence[Location]:
        return self.items

    def grid(self, row: int) -> Grid | None:
        grid = layout(self.items[row])
        return grid if grid.is_volume else None

    def frames(self, row: int, window: str | None = None) -> Pixels:
        frames = read_frames(self.items[row], window)
        # This spares `identities` a second decoding. A large input would lose more by it whenever nobody asks.
        if window is None and frames.size <= _SMALL and (key := key_of(self.items[row])) not in _identities:
            _identities[key] = _identity(frames.copy())
        return frames

    def keys(self, rows: Rows) -> list[str]:
        """A digest of each input's bytes, and how they decode. After the first time, it costs a `stat` a file."""
        return self._for_each(_decoded_key, rows)

    def _for_each(self, key: Callable[[Location], str], rows: Rows) -> list[str]:
        return for_all(key, self.at(rows), "Reading files" if len(rows) >= _MANY else "")

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of what each input shows, which its copies share whatever their format and header."""
        locations, cache, fresh = self.at(rows), DiskCache("identities"), {}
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
        if not any(isinstance(each, tuple) for each in self.items):
            return super().to_sheet(rows)
        samples = index_folder(self._export).samples
        counts = Counter(sample.tags["series_uid"] for sample in samples)
        named = {each.location: each.tags for each in samples if (uid := each.tags["series_uid"]) and counts[uid] == 1}
        if nameless := [name_of(each) for each in self.at(rows) if each not in named]:
            raise InputError(
                f"Some DICOM series share a folder, so the sheet has to name all cases by their series UID under "
                f'"{self._export}", and {listed(nameless, 3)} has none of its own there. Give each series a folder.'
            )
        tags = [named[each] for each in self.at(rows)]
        return {"accession": [each["accession"] for each in tags], _SERIES: [each["series_uid"] for each in tags]}

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"files": str(self._export)} if _SERIES in header else {}

    def sheet_keys(self, rows: Rows, patients: pd.Series) -> list[str]:
        """The key of each case in a labelling sheet. Copies of a file are one case."""
        return self._for_each(key_of, rows)

    @property
    def _export(self) -> Path:
        """The deepest folder that holds all inputs."""
        return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in map(name_of, self.items)]))


def forget(folder: Path) -> None:
    """Drop what is remembered of a folder's files, which are about to be deleted."""
    if files := [file for file in files_under(folder) if file in _digests]:
        for location in (folder, *files):
            _identities.pop(_key_if_any(location), None)
        for file in files_under(folder):
            _digests.pop(file, None)


def key_of(location: Location) -> str:
    """A digest of the bytes of an input's files."""
    if isinstance(location, Path) and (location in _digests or not location.is_dir()):
        return digest_of(_KEY_PREFIX + _digest(location))
    files = files_under(location) if isinstance(location, Path) else location
    return digest_of(_KEY_PREFIX + "".join(sorted(for_all(_digest, files))))


def _decoded_key(location: Location) -> str:
    """The input's key, with the number of its format's decoding if that has ever changed."""
    key, file = key_of(location), _digests.get(location)
    number = _DECODING.get(file.format if file else "dicom")  # Several files or a folder are a series.
    return f"{key}-{number}" if number else key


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


def _identity(frames: Pixels) -> str:
    """A digest of the frames at 8 bits, and in grey where that loses nothing, whatever their depth and colour mode.

    It overwrites `frames`.
    """
    frames *= 255
    levels = np.rint(frames, out=frames).astype(np.uint8)
    if all(np.array_equal(levels[..., 0], levels[..., channel]) for channel in range(1, levels.shape[-1])):
        levels = levels[..., :1]
    return digest_of(str(levels.shape).encode() + levels.tobytes())
