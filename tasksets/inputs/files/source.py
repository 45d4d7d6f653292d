"""Pictures and volumes that stay on disk until they are needed."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tasksets.common.cache import DiskCache
from tasksets.common.errors import InputError
from tasksets.common.faults import decoding, for_all
from tasksets.common.formats import data_files, files_under
from tasksets.inputs.base import PictureSource, Rows
from tasksets.scans.decode import Location, LocationLike, as_location, read_frames

# Part of every key. Raise it when a file would decode differently, so that nothing cached of it is used again.
_DECODING = "1"
_SAVE_EVERY = 256
_SMALL = 2**20
_MANY = 1000  # Fewer keys than this are an episode's or a batch's, and not worth setting up a bar for.

# Threads share these without a lock: two that race store the same value.
_digests: dict[Path, tuple[tuple[int, int], str, list[Path]]] = {}
_identities: dict[str, str] = {}


class Files(PictureSource):
    """Each input is a file, the folder of a DICOM series, or a tuple of the files of one."""

    def __init__(self, locations: Iterable[LocationLike]) -> None:
        self.locations: list[Location] = [
            location.absolute() if isinstance(location, Path) else tuple(file.absolute() for file in location)
            for location in map(as_location, locations)
        ]

    def __len__(self) -> int:
        return len(self.locations)

    def take(self, rows: Rows) -> "Files":
        return Files(self.locations[row] for row in rows)

    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        frames = read_frames(self.locations[row], window)
        # This spares `identities` a second decoding. A large input would lose more by it whenever nobody asks.
        if window is None and frames.size <= _SMALL and (key := _key(self.locations[row])) not in _identities:
            _identities[key] = _identity(frames.copy())
        return frames

    def keys(self, rows: Rows) -> list[str]:
        """A digest of each input's bytes. After the first time, it costs a `stat` a file."""
        return for_all(_key, [self.locations[row] for row in rows], "Reading files" if len(rows) >= _MANY else "")

    def identities(self, rows: Rows) -> list[str | None]:
        """A digest of what each input shows, which its copies share whatever their format and header."""
        locations = [self.locations[row] for row in rows]
        cache, fresh = DiskCache("identities"), {}
        keys = for_all(_key_if_any, locations, "Reading files" if len(rows) >= _MANY else "")
        if unknown := [key for key in keys if key and key not in _identities]:
            _identities.update({key: value.decode() for key, value in cache.get(unknown).items()})

        def identify(location: Location) -> None:
            if (key := _key(location)) not in _identities:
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
        return [_identities[key or _key(location)] for location, key in zip(locations, keys, strict=True)]


def _key(location: Location) -> str:
    if isinstance(location, tuple):
        digests = for_all(_digest, location)
    else:
        digests = [_digest(location)] if location in _digests or not location.is_dir() else _folder_digests(location)
    return hashlib.sha256("".join([_DECODING, *sorted(digests)]).encode()).hexdigest()[:32]


def _folder_digests(folder: Path) -> list[str]:
    return for_all(_digest, files_under(folder))


def _key_if_any(location: Location) -> str:
    """Empty for a missing file, whose error can then wait to be raised with those of damaged ones."""
    try:
        return _key(location)
    except InputError:
        return ""


def _digest(path: Path, with_data: bool = True) -> str:
    try:
        status = path.stat()
    except OSError:
        with decoding(path):  # Words the error. It is too slow to enter for every file.
            raise
    stamp = (status.st_size, status.st_mtime_ns)
    if (known := _digests.get(path)) is None or known[0] != stamp:
        with decoding(path), path.open("rb") as file:
            known = _digests[path] = stamp, hashlib.file_digest(file, "sha256").hexdigest(), data_files(path)
    # The headers of two volumes are often the same bytes, and only their data files differ.
    return known[1] + "".join(_digest(file, with_data=False) for file in known[2] if with_data)


def _identity(frames: NDArray[np.float32]) -> str:
    """Taken at 8 bits, and in grey where that loses nothing, so that depth and colour mode make no difference.

    It overwrites `frames`.
    """
    frames *= 255
    levels = np.rint(frames, out=frames).astype(np.uint8)
    if all(np.array_equal(levels[..., 0], levels[..., channel]) for channel in range(1, levels.shape[-1])):
        levels = levels[..., :1]
    return hashlib.sha256(str(levels.shape).encode() + levels.tobytes()).hexdigest()[:32]
