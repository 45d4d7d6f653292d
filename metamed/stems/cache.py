"""The feature cache: stems' outputs on disk, and the recent ones in a bounded amount of memory."""

from collections.abc import Mapping, Sequence
from threading import Lock

from cachetools import LRUCache

from tasksets.common.cache import DiskCache


class FeatureCache:
    """Bytes by key. A key names the input's content, the stem, the view and the part."""

    def __init__(self, most_bytes: int = 2**30) -> None:
        self._recent: LRUCache[str, bytes] = LRUCache(most_bytes, getsizeof=len)
        self._disk, self._lock = DiskCache("features"), Lock()

    def get(self, keys: Sequence[str], on_disk: bool) -> dict[str, bytes]:
        """The entries that exist, of those asked for."""
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
        if on_disk and (missing := [key for key in keys if key not in found]):
            self.remember(read := self._disk.get(missing))
            found |= read
        return found

    def stored(self, keys: Sequence[str]) -> set[str]:
        """Which of the keys are on disk, found without reading their values."""
        return set(self._disk.get(keys, values=False))

    def remember(self, entries: Mapping[str, bytes]) -> None:
        with self._lock:
            self._recent.update({key: raw for key, raw in entries.items() if len(raw) <= self._recent.maxsize})

    def write(self, entries: Mapping[str, bytes]) -> None:
        if entries:
            self._disk.put(entries)


FEATURES = FeatureCache()
