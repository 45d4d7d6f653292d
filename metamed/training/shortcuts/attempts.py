"""Two quicker ways to differentiate several episodes: stacked under `vmap`, and on a core each.

Both need a loss that is a pure function of the weights and the episode. Nobody has to declare that. They run on copies
that share the learner's parameters, and if a copy fails, changes or draws random numbers, its result is dropped and
the loop takes over. What is tried depends on sizes alone, never on timing, so runs reproduce.
"""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from metamed.core.modules import clone, device_of, outside_frozen
from metamed.core.randomness import Randomness
from metamed.learners.base import Learner
from metamed.learners.optimization.inner.functional import twice_differentiable
from metamed.training.shortcuts.stacking import Loaded, numbers_in, shapes_of, summed_terms

# An episode's size is the count of the trained weights, and of the numbers in its inputs or its vectors.
_SMALL = 100_000  # Up to this, a CPU spends most of its time in Python, which vmap runs once for all.
_MOST_STACKED = {"cpu": 2_000_000, "cuda": 4_000_000}
_MOST_AT_ONCE = 6_000_000  # Over all cores, since each episode's activations need memory.
_FEWEST_STACKED = 3  # For two, vmap costs what it saves.

Job = list[int]  # One episode, or a stack of them.
Result = tuple[dict[str, Tensor], Sequence[Tensor | None]]  # The summed terms, and each parameter's gradient.


class Shortcuts(ExitStack):
    """`open` turns false once it is known that the learner needs the loop."""

    def __init__(self, learner: Learner, batch: int) -> None:
        super().__init__()
        self._learner, self._batch, self.open = learner, batch, batch > 1
        self._parameters = [each for each in learner.parameters() if each.requires_grad]
        self._weights = sum(each.numel() for each in self._parameters)
        self._device = device_of(learner).type
        self._threads = torch.get_num_threads() if self._device == "cpu" else 1
        # On a CPU, convolutions with weights of their own for each episode are slower than a loop.
        self._convolves = any(isinstance(part, _ConvNd) for part in outside_frozen(learner))
        self._twins: list[Learner] = []
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def take(self, episodes: dict[int, Loaded], meanwhile: Callable[[], None]) -> Iterator[dict[str, Tensor]]:
        """Add the gradients of those episodes that gain by a shortcut, remove them, and yield their summed terms.

        `meanwhile` is called when a core would otherwise be idle.
        """
        for jobs in self._rounds(episodes) if self.open else ():
            results = self._attempt([[episodes[index] for index in job] for job in jobs])
            if not all(each.done() for each in results):
                meanwhile()
            if not results or any(each.exception() for each in results):
                self.open = False
                return
            for job, result in zip(jobs, results, strict=True):
                terms, gradients = result.result()
                for parameter, gradient in zip(self._parameters, gradients, strict=True):
                    if gradient is not None:
                        parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                        parameter.grad += gradient
                for index in job:
                    del episodes[index]
                yield terms

    def _rounds(self, episodes: dict[int, Loaded]) -> list[list[Job]]:
        """The jobs of a round run side by side."""
        alike, sizes, jobs = defaultdict(list), {}, list[Job]()
        for index, episode in episodes.items():
            sizes[index] = size = self._size(episode)
            if self._device != "cpu" or (size <= _SMALL and not self._convolves):
                alike[shapes_of(episode)].append(index)
            else:
                jobs.append([index])
        for indices in alike.values():
            count = -(-len(indices) * sizes[indices[0]] // _MOST_STACKED.get(self._device, 1))
            if len(indices) >= count * _FEWEST_STACKED:
                jobs += [each.tolist() for each in np.array_split(indices, count)]
        cores = max(1, min(self._threads, _MOST_AT_ONCE // max([len(job) * sizes[job[0]] for job in jobs], default=1)))
        rounds = (jobs[start : start + cores] for start in range(0, len(jobs), cores))
        return [each for each in rounds if sum(map(len, each)) > 1]

    def _size(self, episode: Loaded) -> int:
        return self._weights + max(numbers_in(episode), self._learner.width * sum(len(side.y) for side in episode))

    def _attempt(self, jobs: list[list[Loaded]]) -> list[Future[Result]]:
        """Nothing, unless the loss proves pure."""
        randomness = Randomness()
        with suppress(Exception), warnings.catch_warnings():  # If the fault is the learner's, the loop will report it.
            warnings.filterwarnings("error", "There is a performance drop")  # vmap has no rule for an operation.
            while len(self._twins) < len(jobs):
                self._twins.append(clone(self._learner, sharing=self._learner.parameters()))
            before = _traces(self._twins[: len(jobs)])
            results = self._start(jobs)
            if not randomness.has_moved() and _traces(self._twins[: len(jobs)]) == before:
                return results
            wait(results)
        randomness.restore()
        return []

    def _start(self, jobs: list[list[Loaded]]) -> list[Future[Result]]:
        """The losses are known when it returns. A single job's gradients may still be on their way."""
        if self._threads == 1:
            (result := Future[Result]()).set_result(self._result(summed_terms(self._twins[0], jobs[0])))
            return [result]
        pool = self._pool(len(jobs))
        if len(jobs) == 1:
            # Freeing tensors takes Python's lock, for which the backward pass would have to queue behind the loading.
            terms = pool.submit(summed_terms, self._twins[0], jobs[0]).result()
            return [pool.submit(self._result, terms, retain_graph=True)]
        with twice_differentiable(self._learner):  # Its switches are global: one thread would undo another's.
            pairs = zip(self._twins, jobs, strict=False)
            results = [pool.submit(lambda pair: self._result(summed_terms(*pair)), pair) for pair in pairs]
            wait(results)
        return results

    def _pool(self, workers: int) -> ThreadPoolExecutor:
        if workers not in self._pools:
            # A lone stack's operations are too small to gain much by threads, and lose much on a busy machine.
            threads = self._threads // workers if workers > 1 else 1
            self.callback(torch.set_num_threads, self._threads)  # A worker's setting is also that of later threads.
            self._pools[workers] = self.enter_context(ThreadPoolExecutor(workers, "metamed", _use_threads, (threads,)))
        return self._pools[workers]

    def _result(self, terms: dict[str, Tensor], retain_graph: bool = False) -> Result:
        loss = terms["loss"] / self._batch
        return terms, torch.autograd.grad(loss, self._parameters, retain_graph=retain_graph, allow_unused=True)


def _traces(modules: Sequence[nn.Module]) -> list[object]:
    """What would change if a loss kept anything in its module, such as a count or running statistics."""
    parts = (part for module in modules for part in outside_frozen(module))
    kinds = (kind for part in parts for kind in (vars(part), part._buffers, part._parameters))
    return [_trace(each) for kind in kinds for each in kind.values()]


def _trace(value: Any) -> object:
    if isinstance(value, (dict, list, set, deque)):
        return len(value)
    if isinstance(value, Tensor):
        return id(value), value._version
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    return repr(value) if isinstance(value, (int, float, str)) else id(value)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call into torch would otherwise undo the setting.
    torch.set_num_threads(count)
