"""The gradient of a step's items, in one process or in several."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from metamed.core import distributed
from metamed.core.logged import logged_terms
from metamed.core.randomness import reseed, seeded
from metamed.learners.base import Learner
from metamed.training.stacking import by_shape, stacks_or_threads
from metamed.training.updates import Updates
from tasksets.episode import Episode, Samples

Terms = dict[str, Tensor]  # The "loss", and what it has logged.


@dataclass
class Gradients(ExitStack):
    """Sets each parameter's `grad` to that of the mean loss of a step's items.

    An item's randomness comes from the seed and its index alone. The items run one after another, unless the module is
    a `stackable` learner in float32.
    """

    module: Any
    item: Callable[[int], Any]
    updates: Updates
    batch: int
    seed: int

    def __post_init__(self) -> None:
        super().__init__()
        module = self.module
        # Once it has freed a block of this size, glibc keeps twice as much for the next episode. Otherwise it hands
        # each episode's memory back to the system, and has to fetch it again page by page.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self.parallel = distributed.data_parallel(module) if distributed.size() > 1 else None
        self.stacked = self.threads = 1
        count, cores = len(distributed.share(range(self.batch))), torch.get_num_threads()
        may_gain = count > 1 and self.updates.precision == torch.float32
        if may_gain and isinstance(module, Learner) and module.stackable:
            (first,) = self._load(range(1))
            self.stacked, self.threads = stacks_or_threads(module, first, count, 1 if self.parallel else cores)
        if self.threads > 1:
            self.callback(torch.set_num_threads, cores)  # A worker's setting is also that of later threads.
            pool = ThreadPoolExecutor(self.threads, "metamed", _use_cores, (cores // self.threads,))
            self._pool = self.enter_context(pool)

    @property
    def path(self) -> str:
        """How the items run, in words for the log."""
        if self.threads > 1:
            return f"{self.threads} threads"
        return f"stacks of {self.stacked}" if self.stacked > 1 else "loop"

    def compute(self, step: int) -> Terms:
        """Set the gradients, and return this process's part of the mean terms. Nothing here waits for a GPU."""
        for parameter in self.updates.parameters:  # The optimiser may hold only some of them.
            parameter.grad = None
        left = distributed.share(range(step * self.batch, (step + 1) * self.batch))
        at_once = self.stacked * self.threads
        if self.parallel and not left:
            self._run(self.parallel.module.idle, is_last=True)
        totals: Terms = {}
        while left:
            indices, left = left[:at_once], left[at_once:]
            for terms in self._on_threads(indices) if self.threads > 1 else self._in_turn(indices, not left):
                for name, term in terms.items():
                    totals[name] = totals.get(name, 0) + term.detach() / self.batch
        return totals

    def _in_turn(self, indices: range, is_last: bool) -> list[Terms]:
        """Differentiate one item, or several episodes as one stack for each shape among them."""
        if self.stacked == 1:
            with seeded(self.seed, indices[0]):
                return [self._run(partial(self._terms, self.item(indices[0])), is_last)]
        jobs = [partial(self._summed_terms, stack) for stack in by_shape(self._load(indices))]
        return [self._run(job, is_last and job is jobs[-1]) for job in jobs]

    def _on_threads(self, indices: range) -> list[Terms]:
        """Differentiate each episode on a thread of its own."""
        parameters = self.updates.parameters

        def run(episode: Episode[Samples]) -> tuple[Terms, Any]:
            terms = self._terms(episode)
            return terms, torch.autograd.grad(terms["loss"] / self.batch, parameters, allow_unused=True)

        episodes = self._load(indices)
        with sdpa_kernel(SDPBackend.MATH):  # Inner loops set this global switch, and one thread would undo another's.
            results = list(self._pool.map(run, episodes))
        for _, gradients in results:  # In order, so that the sum is the same in every run.
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is not None:
                    parameter.backward(gradient)
        return [terms for terms, _ in results]

    def _load(self, indices: range) -> list[Episode[Samples]]:
        episodes = []
        with seeded(self.seed):
            for index in indices:
                reseed(self.seed, index)
                episodes.append(self.module.prepare(self.item(index)))
        return episodes

    def _terms(self, item: Any) -> Terms:
        with logged_terms() as terms, self.updates.autocast():
            loss = self.module.loss(item)
        return terms | {"loss": loss}

    def _summed_terms(self, stack: list[tuple[Tensor, ...]]) -> Terms:
        def terms_of(*tensors: Any) -> Terms:
            return self._terms(Episode(Samples(*tensors[:2]), Samples(*tensors[2:])))

        if len(stack) == 1:
            return terms_of(*stack[0])
        stacked = map(torch.stack, zip(*stack, strict=True))
        return {name: term.sum() for name, term in torch.vmap(terms_of)(*stacked).items()}

    def _run(self, job: Callable[[], Terms], is_last: bool) -> Terms:
        # DistributedDataParallel joins the processes' gradients in the last backward pass, and takes their mean.
        with self.parallel.no_sync() if self.parallel and not is_last else nullcontext():
            terms = self.parallel(job) if self.parallel else job()
            self.updates.scaler.scale(terms["loss"] * (distributed.size() / self.batch)).backward()
        return terms


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # A thread's first call into torch would otherwise undo the setting.
    torch.set_num_threads(count)
