"""Threads that work ahead of a loop. Decoders and torch release the GIL, so they run side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, cores_each: int = 1, lead: int = 0
) -> Iterator[Iterator[Result]]:
    """`map(function, items)` on `workers` threads, which stay two items each, and `lead` more, ahead of the caller."""

    def results() -> Iterator[Result]:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > 2 * workers + lead:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

    cores = torch.get_num_threads()
    torch.set_num_threads(cores_each)  # Or the caller's idle OpenMP threads would spin on the workers' cores.
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores_each,))
    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def across_cores(
    function: Callable[[Item], Result], items: Iterable[Item], cores: int
) -> AbstractContextManager[Iterator[Result]]:
    """`map(function, items)` with an item on each of torch's cores, so that no core waits for another between layers.

    Fewer items than cores share them out.
    """
    rest = iter(items)
    first = list(islice(rest, cores))
    if len(first) < 2:
        return nullcontext(map(function, chain(first, rest)))
    return ahead(function, chain(first, rest), len(first), cores // len(first))
