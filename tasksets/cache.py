"""A disk cache of what was computed from inputs, keyed by their content."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import platformdirs

from tasksets.errors import InputError

_KEYS_PER_QUERY = 500


def cache_folder() -> Path:
    """`$METAMED_CACHE`, or the user's cache folder. Features derive from patients, so only its owner may enter."""
    folder = Path(os.environ.get("METAMED_CACHE") or platformdirs.user_cache_dir("metamed"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


class DiskCache:
    """Bytes by key, in one SQLite file: a write is whole or absent, whoever else writes or is killed."""

    def __init__(self, name: str) -> None:
        self.name = name

    def get(self, keys: Sequence[str], values: bool = True) -> dict[str, bytes]:
        """The entries that exist, of those asked for; without `values`, as empty bytes."""
        found: dict[str, bytes] = {}
        remaining = iter(keys)
        with self._open() as database:
            while some := list(islice(remaining, _KEYS_PER_QUERY)):
                marks = ",".join("?" * len(some))
                wanted = "value" if values else "x''"
                found.update(database.execute(f"SELECT key, {wanted} FROM entries WHERE key IN ({marks})", some))
        return found

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._open() as database, database:
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            file = cache_folder() / f"{self.name}.sqlite"
            if not file.exists():  # Opening and closing it otherwise would drop other threads' POSIX locks.
                file.touch(mode=0o600)
            with closing(sqlite3.connect(file, timeout=120)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f'The cache "{self.name}.sqlite" cannot be used: {error}. '
                "Free some disk space, or set METAMED_CACHE to an empty folder that you may write to."
            ) from error
