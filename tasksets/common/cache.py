"""A disk cache of what was computed from inputs, and the digests of their content that it is keyed by."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs

from tasksets.common.errors import InputError

_KEYS_PER_QUERY = 500
_DEFAULT_GB = 10
_KEPT = 0.9  # The proportion of the limit that a full cache is cut to, so that it is not cut at every write.
_LONGEST = 999_000_000  # SQLite refuses rows of 10^9 bytes.
_SECONDS_APART = 60  # Uses closer together than this count as one, so that most reads write nothing.
_TICK_NS = 20_000_000
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def cache_folder() -> Path:
    """The cache's folder: `$METAMED_CACHE`, or the user's. Features derive from patients, so it is private."""
    folder = Path(os.environ.get("METAMED_CACHE") or platformdirs.user_cache_dir("metamed"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def size_limit() -> float:
    """The most bytes that a cache's file may hold, from `$METAMED_CACHE_GB`."""
    given = os.environ.get("METAMED_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f'METAMED_CACHE_GB is "{given}". Set it to a number of gigabytes, such as 20 or 0.5.')


def digest_of(content: str | bytes) -> str:
    """A digest of 32 hexadecimal digits. Model files hold hashes of these, so the formula must stay as it is."""
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[:32]


def unordered_digest(texts: Iterable[str]) -> str:
    """A digest of the texts that is the same in any order."""
    return digest_of("|".join(sorted(texts)))


def stamp(path: Path) -> tuple[int, ...]:
    """Numbers that change whenever the file does. Size and modification time would not: `cp -p` and unzip keep them."""
    status, now = path.stat(), time.time_ns()
    # File times advance in ticks, so a file that has just changed can change again and keep them.
    unsettled = now if abs(now - status.st_ctime_ns) < _TICK_NS else 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, unsettled


class DiskCache:
    """Bytes by key, in one SQLite file: a write is whole or absent, whoever else writes or is killed.

    Past `size_limit`, the entries that were used longest ago go. So any entry may be gone when it is next asked for.
    With a limit of 0, `get` and `put` touch no file or folder.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def file(self) -> Path:
        return cache_folder() / f"{self.name}.sqlite"

    def get(self, keys: Sequence[str], values: bool = True) -> dict[str, bytes]:
        """The entries that exist, of those asked for; without `values`, as empty bytes. Both count as a use."""
        found: dict[str, bytes] = {}
        if not size_limit():
            return found
        with self._open() as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(some))
                wanted = "value" if values else "x''"
                found.update(database.execute(f"SELECT key, {wanted} FROM entries WHERE key IN ({marks})", some))
            if found:
                with suppress(sqlite3.OperationalError), database:  # A full or read-only disk can still be read.
                    _note_use(database, found)
        return found

    def put(self, entries: Mapping[str, bytes]) -> None:
        if not (limit := size_limit()):
            return
        fitting = {key: value for key, value in entries.items() if len(value) < min(_KEPT * limit, _LONGEST)}
        with self._open() as database:
            with database:
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", fitting.items())
                _note_use(database, fitting)
                if full := _bytes_used(database) > limit:
                    _evict(database, _KEPT * limit)
            if full and not _setting(database, "auto_vacuum"):
                _rewrite(database)

    def __len__(self) -> int:
        with self._open() as database:
            return database.execute("SELECT count(*) FROM entries").fetchone()[0]

    def clear(self) -> None:
        """Leave a file with nothing in it. Deleting it instead could corrupt it for processes that have it open."""
        try:
            with self._open() as database:
                with database:
                    database.execute("DELETE FROM entries")
                    database.execute("DROP TABLE IF EXISTS uses")
                _rewrite(database)
        except InputError as error:
            if not _is_damage(error.__cause__):
                raise
            os.truncate(self.file, 0)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if not (file := self.file).exists():  # Opening and closing it otherwise drops other threads' POSIX locks.
                file.touch(mode=0o600)
            with closing(sqlite3.connect(file, timeout=120, isolation_level="IMMEDIATE")) as database:
                database.execute("PRAGMA secure_delete = FAST")  # Pages that it leaves unwiped are cut off the file.
                if not _setting(database, "page_count"):
                    database.execute("PRAGMA auto_vacuum = FULL")
                database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)")
                yield database
        except (OSError, sqlite3.Error) as error:
            remedy = (
                'Run "metamed cache --clear".'
                if _is_damage(error)
                else "Free some disk space, or set METAMED_CACHE to an empty folder that you may write to."
            )
            raise InputError(f'The cache "{self.name}.sqlite" cannot be used: {error}. {remedy}') from error


def _is_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_DAMAGED)


def _setting(database: sqlite3.Connection, name: str) -> int:
    return database.execute(f"PRAGMA {name}").fetchone()[0]


def _bytes_used(database: sqlite3.Connection) -> int:
    return (_setting(database, "page_count") - _setting(database, "freelist_count")) * _setting(database, "page_size")


def _note_use(database: sqlite3.Connection, keys: Iterable[str]) -> None:
    # Times have a table of their own, since SQLite rewrites a whole row to change one column.
    database.execute("CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time REAL) WITHOUT ROWID")
    now = time.time()
    database.executemany(
        "INSERT INTO uses VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET time = ?2 WHERE time < ?3",
        ((key, now, now - _SECONDS_APART) for key in keys),
    )


def _evict(database: sqlite3.Connection, most_bytes: float) -> None:
    """Delete the least recently used entries, starting with those that have no recorded use."""
    for key in database.execute(
        "SELECT key FROM entries LEFT JOIN uses USING (key) ORDER BY time, entries.rowid"
    ).fetchall():
        if _bytes_used(database) <= most_bytes:
            break
        database.execute("DELETE FROM entries WHERE key = ?", key)
        database.execute("DELETE FROM uses WHERE key = ?", key)


def _rewrite(database: sqlite3.Connection) -> None:
    """Keep nothing but the entries, in a file that gives its free pages back from then on."""
    database.execute("PRAGMA auto_vacuum = FULL")
    database.execute("VACUUM")
