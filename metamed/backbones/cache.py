"""The feature cache: extractors' outputs on disk, and the recent ones in a bounded amount of memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Lock, Thread

from cachetools import LRUCache

from tasksets.common.cache import DiskCache
from tasksets.common.errors import InputError

_APART: ContextVar[LRUCache[str, bytes] | None] = ContextVar("apart", default=None)


class FeatureCache:
    """Bytes by key. A key names the input's content, the extractor, the view and the part."""

    def __init__(self, most_bytes: int = 2**30) -> None:
        self._shared: LRUCache[str, bytes] = LRUCache(most_bytes, getsizeof=len)
        self._disk, self._lock = DiskCache("features"), Lock()
        self._unwritten: dict[str, bytes] = {}
        self._writers: list[Thread] = []

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Give this thread a cache of its own, in memory alone, for a while. A server does so for each request."""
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
            self.remember(read := self._read(missing, values=True))
            found |= read
        return found

    def stored(self, keys: Sequence[str]) -> set[str]:
        """The keys that are on disk or on their way there, found without reading their values."""
        return set(self._read(keys, values=False) if _APART.get() is None else self.get(keys, on_disk=False))

    def remember(self, entries: Mapping[str, bytes]) -> None:
        """Keep the entries in memory."""
        with self._lock:
            self._recent.update({key: raw for key, raw in entries.items() if len(raw) <= self._recent.maxsize})

    def write(self, entries: Mapping[str, bytes]) -> None:
        """Start putting the entries on disk, in a thread that Python awaits before it exits."""
        if not entries or _APART.get() is not None:
            return
        if sum(map(len, self._unwritten.copy().values())) > self._shared.maxsize:
            self.flush()
        with self._lock:
            self._unwritten.update(entries)
            (writer := Thread(target=self._write_behind, args=(entries,), daemon=False)).start()
            self._writers = [*filter(Thread.is_alive, self._writers), writer]

    def flush(self) -> None:
        """Wait until all is on disk. Raises `InputError` if the disk refuses it."""
        for writer in self._writers:
            writer.join()
        with self._lock:
            refused, self._unwritten = self._unwritten, {}
        if refused:
            self._disk.put(refused)

    def _write_behind(self, entries: Mapping[str, bytes]) -> None:
        with suppress(InputError):  # The entries stay unwritten, so `flush` tries again and raises this to its caller.
            self._disk.put(entries)
            for key in entries:
                self._unwritten.pop(key, None)

    def _read(self, keys: Sequence[str], values: bool) -> dict[str, bytes]:
        found = {key: raw for key in keys if (raw := self._unwritten.get(key))}
        return found | self._disk.get([key for key in keys if key not in found], values)


FEATURES = FeatureCache()
