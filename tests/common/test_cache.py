import hashlib
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from metamed.cli import app
from tasksets.common import cache
from tasksets.common.cache import DiskCache
from tasksets.common.errors import InputError


@pytest.fixture
def disk(monkeypatch, tmp_path):
    """An empty cache of 1 MB, on a clock that moves an hour at each use."""
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path))
    monkeypatch.setenv("METAMED_CACHE_GB", "0.001")
    monkeypatch.setattr(cache, "time", SimpleNamespace(time=count(step=3600).__next__))
    return DiskCache("features")


def value(key, size=32_000):
    return hashlib.sha256(key.encode()).digest() * (size // 32)


def entries(numbers, size=32_000):
    return {f"key {number}": value(f"key {number}", size) for number in numbers}


def without_times(file, stored):
    """A cache with neither a table of uses nor a way to shrink."""
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB)")
        database.executemany("INSERT INTO entries VALUES (?, ?)", stored.items())


@pytest.mark.parametrize("values", [True, False])
def test_the_entries_used_longest_ago_go(disk, values):
    for number in range(60):
        disk.put(entries([number]))
        assert disk.get(["key 0"], values) and disk.file.stat().st_size <= 1e6
    kept = disk.get(list(entries(range(60))))
    assert kept == entries([0, *range(61 - len(kept), 60)]) and len(kept) > 24


@pytest.mark.parametrize("size", [320, 32_000])
def test_a_lower_limit_shrinks_the_file_and_leaves_no_trace(disk, monkeypatch, size):
    stored = entries(range(25 if size > 320 else 1500), size)
    disk.put(stored)
    assert disk.file.stat().st_size > 500_000
    monkeypatch.setenv("METAMED_CACHE_GB", "0.0002")
    disk.put(entries([-1], size))
    raw, kept = disk.file.read_bytes(), disk.get([*stored, "key -1"])
    assert len(raw) <= 200_000 and "key -1" in kept
    assert not any(stored[key][:32] in raw for key in stored if key not in kept)


def test_an_entry_larger_than_the_limit_displaces_nothing(disk):
    disk.put(entries([0]))
    disk.put(entries([1], size=2_000_000))
    assert disk.get(["key 0", "key 1"]) == entries([0])


def test_a_file_without_times_keeps_its_entries_until_it_is_full(disk):
    without_times(disk.file, entries(range(20)))
    disk.put(entries([20]))
    assert len(disk) == 21 and disk.get(["key 3"]) == entries([3])
    disk.put(entries(range(21, 45)))
    assert disk.get(["key 0", "key 3", "key 44"]) == entries([3, 44]) and disk.file.stat().st_size <= 1e6


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(disk, monkeypatch, limit):
    monkeypatch.setenv("METAMED_CACHE_GB", limit)
    with pytest.raises(InputError, match="METAMED_CACHE_GB"):
        disk.put(entries([0]))


def test_the_command_shows_and_clears_only_its_own_files(disk, tmp_path):
    without_times(disk.file, entries(range(10)))
    disk.get(["key 1"])
    DiskCache("identities").put({"key 0": b"an identity"})
    without_times(tmp_path / "other.sqlite", entries([0]))
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "set.npz").write_bytes(bytes(200_000))
    shown = CliRunner().invoke(app, ["cache"]).output
    for part in (str(tmp_path), "0.001 GB", "features: 10 entries, 0.3 MB", "1 entry", "1 download, 0.2 MB"):
        assert part in shown
    assert CliRunner().invoke(app, ["cache", "--clear"]).exit_code == 0
    raw = b"".join(file.read_bytes() for name in ("features*", "identities*") for file in tmp_path.glob(name))
    assert len(raw) < 50_000 and not any(part in raw for part in (b"key 1", b"an identity", value("key 1", 32)))
    assert len(DiskCache("other")) == 1 and (tmp_path / "datasets" / "set.npz").exists()


def test_a_damaged_cache_names_a_remedy_that_works(disk):
    disk.put(entries(range(10)))
    os.truncate(disk.file, 100_000)
    with pytest.raises(InputError, match="metamed cache --clear"):
        disk.get(list(entries(range(10))))
    disk.clear()
    disk.put(entries([0]))
    assert disk.get(["key 0", "key 1"]) == entries([0])


# Writes, evicts and checks what all have written. The one called "doomed" stops for good in the middle of a write,
# once that has outgrown SQLite's memory and reached the file.
WRITER = """
import hashlib, sys, time
from tasksets.common import cache

name, disk = sys.argv[1], cache.DiskCache("features")
value = lambda key: hashlib.sha256(key.encode()).digest() * 2000
for turn in range(25):
    if name == "doomed" and turn == 10:
        cache._note_use = lambda *_: print("writing", flush=True) or time.sleep(60)
        disk.put({f"half {number}": value("") for number in range(100)})
    disk.put({key: value(key) for key in (f"{name} {turn} {number}" for number in range(4))})
    found = disk.get([f"{who} {at} 0" for who in ("a", "b", "doomed") for at in range(25)])
    assert all(raw == value(key) for key, raw in found.items())
    if name != "doomed" and turn == 15:
        input()
"""


def test_processes_share_a_cache_though_one_is_killed_while_writing(disk, monkeypatch):
    monkeypatch.setenv("METAMED_CACHE_GB", "0.002")

    def start(name):
        return subprocess.Popen([sys.executable, "-c", WRITER, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start("a") as one, start("b") as other, start("doomed") as doomed:
        said = doomed.stdout.readline()
        torn = disk.file.stat().st_size > 4e6 and disk.file.with_suffix(".sqlite-journal").exists()
        for each in (one, other):
            each.stdin.write(b"\n")
            each.stdin.flush()
        time.sleep(0.1)  # The others are now waiting for its lock.
        doomed.kill()
    assert said.strip() == b"writing" and torn and (one.returncode, other.returncode) == (0, 0)
    with closing(sqlite3.connect(disk.file)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = dict(database.execute("SELECT key, value FROM entries"))
    assert {"a 24 3", "b 24 3"} & set(stored) and disk.file.stat().st_size <= 2e6
    assert all(raw == value(key, 64_000) and not key.startswith("half") for key, raw in stored.items())


def test_a_cache_of_no_size_touches_no_folder(disk, monkeypatch, tmp_path):
    monkeypatch.setenv("METAMED_CACHE", str(tmp_path / "absent"))
    monkeypatch.setenv("METAMED_CACHE_GB", "0")
    disk.put({"key": b"value"})
    assert disk.get(["key"]) == {} and not (tmp_path / "absent").exists()
