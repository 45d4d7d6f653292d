"""The gradient of a step's items, in one process or in several."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from metamed.core import distributed
from metamed.core.logged import logged_terms
from metamed.core.randomness import reseed, seeded
from metamed.learners.base import Learner
from metamed.training.stacking import Loaded, Stacking, summed_terms
from metamed.training.updates import Updates

Terms = dict[str, Tensor]  # The "loss", and what it has logged.
Job = Callable[[], Terms]


class Gradients(ExitStack):
    """Adds to each parameter's `grad` that of the items' losses, divided by `batch`.

    An item's randomness comes from the seed and its index alone.

    Attributes:
        stacking: How the items run. It is a plain loop unless the module is a `stackable` learner in float32.
    """

    def __init__(
        self, module: nn.Module, item: Callable[[int], Any], updates: Updates, batch: int, seed: int, plain: bool
    ) -> None:
        super().__init__()
        self._module: Any = module
        self._item, self._updates, self._batch, self._seed = item, updates, batch, seed
        # Once it has freed a block of this size, glibc keeps twice as much for the next episode. Otherwise it hands
        # each episode's memory back to the system, and has to fetch it again page by page.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self._parallel = distributed.data_parallel(module) if distributed.size() > 1 else None
        self.stacking, count, cores = Stacking(), len(distributed.share(range(batch))), torch.get_num_threads()
        may_gain = count > 1 and updates.precision == torch.float32 and not plain
        if may_gain and isinstance(module, Learner) and module.stackable:
            (first,) = self._load(range(1))
            self.stacking = Stacking.for_learner(module, first, count, 1 if self._parallel else cores)
        if (threads := self.stacking.threads) > 1:
            self.callback(torch.set_num_threads, cores)  # A worker's setting is also that of later threads.
            self._pool = self.enter_context(ThreadPoolExecutor(threads, "metamed", _use_cores, (cores // threads,)))

    def add(self, indices: range) -> Terms:
        """Add the gradients, and return the terms likewise divided. Nothing here waits for a GPU."""
        totals: Terms = {}
        for terms in self._differentiate(indices):
            for name, term in terms.items():
                totals[name] = totals.get(name, 0) + term.detach() / self._batch
        return totals

    def _differentiate(self, indices: range) -> Iterator[Terms]:
        at_once = self.stacking.stacked * self.stacking.threads
        for start in range(0, len(indices), at_once):
            jobs = self._jobs(chunk := indices[start : start + at_once])
            if self.stacking.threads > 1:
                yield from self._on_threads(jobs)
            else:
                yield from (self._run(job, is_last=chunk[-1] == indices[-1] and job is jobs[-1]) for job in jobs)
        if self._parallel and not indices:
            self._run(self._parallel.module.idle, is_last=True)

    def _jobs(self, indices: range) -> list[Job]:
        if self.stacking == Stacking():
            return [partial(self._terms_of_item, index) for index in indices]
        return [partial(summed_terms, self._module, stack) for stack in self.stacking.stacks(self._load(indices))]

    def _terms_of_item(self, index: int) -> Terms:
        with seeded(self._seed, index), logged_terms() as terms:
            item = self._item(index)
            with self._updates.autocast():
                loss = self._module.loss(item)
        return terms | {"loss": loss}

    def _load(self, indices: range) -> list[Loaded]:
        episodes = []
        with seeded(self._seed):
            for index in indices:
                reseed(self._seed, index)
                episodes.append(self._module.prepare(self._item(index)))
        return episodes

    def _run(self, job: Job, is_last: bool) -> Terms:
        # DistributedDataParallel joins the processes' gradients in the last backward pass, and takes their mean.
        with self._parallel.no_sync() if self._parallel and not is_last else nullcontext():
            terms = self._parallel(job) if self._parallel else job()
            self._updates.backward(terms["loss"] * (distributed.size() / self._batch))
        return terms

    def _on_threads(self, jobs: list[Job]) -> Iterator[Terms]:
        parameters = self._updates.parameters

        def run(job: Job) -> tuple[Terms, tuple[Tensor | None, ...]]:
            terms = job()
            return terms, torch.autograd.grad(terms["loss"] / self._batch, parameters, allow_unused=True)

        with sdpa_kernel(SDPBackend.MATH):  # Inner loops set this global switch, and one thread would undo another's.
            results = list(self._pool.map(run, jobs))
        for terms, gradients in results:  # In order, so that the sum is the same in every run.
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    parameter.backward(gradient)
            yield terms


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # A thread's first call into torch would otherwise undo the setting.
    torch.set_num_threads(count)
