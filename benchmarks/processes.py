"""Measuring work in a process of its own, which shares no memory and no warm state with other work."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager


def apart(work, *args):
    """`work(*args)` in a new process."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *args).result()


def peak_gigabytes():
    """The most memory that this process has held. macOS counts it in bytes, and Linux in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


class Clock:
    """Seconds on the wall, and of the processor over all threads, summed over its uses."""

    wall = processor = 0.0

    @contextmanager
    def running(self):
        wall, processor = time.perf_counter(), time.process_time()
        yield self
        self.wall += time.perf_counter() - wall
        self.processor += time.process_time() - processor
