"""The feature cache: extractors' outputs on disk, and the recent ones in a bounded amount of memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

from cachetools import LRUCache

from tasksets.common.cache import DiskCache

_APART: ContextVar[LRUCache[str, bytes] | None] = ContextVar("apart", default=None)


class FeatureCache:
    """Bytes by key. A key names the input's content, the extractor, the view and the part."""

    def __init__(self, most_bytes: int = 2**30) -> None:
        self._shared: LRUCache[str, bytes] = LRUCache(most_bytes, getsizeof=len)
        self._disk, self._lock = DiskCache("features"), Lock()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For a server's request: within it, this thread leaves the disk alone, and what it remembers ends with it."""
        token = _APART.set(LRUCache(self._shared.maxsize, getsizeof=len))
        try:
            yield
        finally:
            _APART.reset(token)

    @property
    def _recent(self) -> LRUCache[str, bytes]:
        return self._shared if (own := _APART.get()) is None else own

    def get(self, keys: Sequence[str], on_disk: bool) -> dict[str, bytes]:
        """The entries that exist, of those asked for."""
        with self._lock:
            found = {key: self._recent[key] for key in keys if key in self._recent}
        if on_disk and _APART.get() is None and (missing := [key for key in keys if key not in found]):
            self.remember(read := self._disk.get(missing))
            found |= read
        return found

    def stored(self, keys: Sequence[str]) -> set[str]:
        """Which of the keys are on disk, found without reading their values."""
        return set(self._disk.get(keys, values=False) if _APART.get() is None else self.get(keys, on_disk=False))

    def remember(self, entries: Mapping[str, bytes]) -> None:
        with self._lock:
            self._recent.update({key: raw for key, raw in entries.items() if len(raw) <= self._recent.maxsize})

    def write(self, entries: Mapping[str, bytes]) -> None:
        if entries and _APART.get() is None:
            self._disk.put(entries)


FEATURES = FeatureCache()
