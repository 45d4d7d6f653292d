"""The one training loop. It knows only a module with `loss(item)`, and items by index."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from metamed.core import distributed
from metamed.core.modules import evaluating, trained_tensors
from metamed.core.randomness import seeded
from metamed.storage import Stored, prefixed
from metamed.training.callbacks import Callback, ProgressBar, Scores, TrainingState
from metamed.training.gradients import Gradients, Terms
from metamed.training.run import Run
from metamed.training.updates import MakeOptimizer, MakeSchedule, Updates
from tasksets.common.errors import InputError

Choose = Callable[[dict[int, Scores], dict[int, list[float]]], int]
_CHECKPOINTED = ("step", "terms", "validation", "kept_step", "notes", "stop", "end_stage")
_DIVERGED = "has diverged"
_MOST_UNREAD = 25  # Steps between two looks at a GPU's results.


def best_step(means: dict[int, Scores], accuracies: dict[int, list[float]]) -> int:
    """The earliest step with the highest accuracy and, among those, the lowest loss."""
    return max(means, key=lambda step: (means[step]["accuracy"], -means[step]["loss"]))


@dataclass
class Trainer:
    """Runs one stage of training.

    Step `s` takes the items from `s * batch` on, and all its randomness from the seed and their indices, so a
    resumed run ends as an unbroken one does. Within `distributed.together`, each process takes a part of a step's
    items, and the weights are those that one process would reach.

    Attributes:
        groups, optimizer, schedule, precision: See `Updates`.
        validate: Gives the module's mean scores, and its accuracy in each of some fixed episodes.
        choose: Gets the mean scores and the episodes' accuracies of all validations so far, by step. It returns the
            step to keep, which is the newest or the one that it returned before. By default `best_step`.
        stage: Its name in the log and for callbacks. The stages that share a `run` need different names.
        after: The final state of the stage before, whose `notes` and `stop` carry over.
        plain: Take one item at a time, without a fast path. This is the reference for tests and benchmarks.
    """

    module: nn.Module
    item: Callable[[int], Any]
    groups: Sequence[dict[str, Any]]
    steps: int
    batch: int
    seed: int
    validate: Callable[[], tuple[Scores, list[float]]] | None = None
    run: Run | None = None
    callbacks: Sequence[Callback] = ()
    optimizer: MakeOptimizer | None = None
    schedule: MakeSchedule | None = None
    precision: torch.dtype = torch.float32
    choose: Choose | None = None
    stage: str = "learner"
    after: TrainingState | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        self.updates = Updates(self.groups, self.steps, self.optimizer, self.schedule, self.precision)
        self.state = TrainingState(self.module, self.updates.optimizer, self.steps, self.stage)
        if self.after:
            self.state.notes, self.state.stop = self.after.notes, self.after.stop
        self._callbacks = [ProgressBar(), *self.callbacks]
        self._tensors = trained_tensors(self.module)
        self._best: dict[str, Tensor] = {}
        self._accuracies: dict[int, list[float]] = {}
        self._unread: list[Terms] = []  # The latest steps' terms, which a GPU may still be computing.
        self._unlogged: list[dict[str, Any]] = []
        self._next_save = 0.0
        # Reading a number waits for a GPU, which would then be idle while the next step is loaded.
        self._reads_each_step = self.updates.parameters[0].is_cpu or bool(self.callbacks) or distributed.size() > 1

    def train(self) -> TrainingState:
        state = self.state
        self._check_processes_agree()
        self.module.train()
        with ExitStack() as stack:
            gradients = Gradients(self.module, self.item, self.updates, self.batch, self.seed, self.plain)
            stack.enter_context(gradients)
            if stored := self.run and self.run.resume(self.stage, self.updates.description):
                self._restore(stored)
            for callback in self._callbacks:
                callback.on_start(state)
                stack.callback(callback.close)
            self._agree_on_stopping()
            if not stored:
                self._unlogged.append({"stage": self.stage, "step": 0, "path": str(gradients.stacking)})
                self._close_step()
            while not state.finished:
                self._take_step(gradients)
                self._close_step()
            self._assign(self._best)
            running = {name: each for name, each in self._tensors.items() if not each.requires_grad}
            self._assign(distributed.from_first(running))
            self.module.eval().zero_grad()
            for callback in self._callbacks:
                callback.on_end(state)
        return state

    def _check_processes_agree(self) -> None:
        plan = {"steps": int(self.steps), "batch": int(self.batch), "seed": int(self.seed)} | self.updates.description
        plans = distributed.exchange(plan)
        if differing := [name for name in plan if any(str(each[name]) != str(plans[0][name]) for each in plans)]:
            raise InputError(f"The processes differ in their {differing[0]}. Give them all the same arguments.")

    def _take_step(self, gradients: Gradients) -> None:
        state = self.state
        for parameter in self.updates.parameters:  # The optimiser may hold only some of them.
            parameter.grad = None
        terms = gradients.add(distributed.share(range(state.step * self.batch, (state.step + 1) * self.batch)))
        with seeded(self.seed, state.step, 2):
            self._unread.append(terms | {_DIVERGED: self.updates.take_step()})
            state.step += 1
            if self._reads_each_step or state.step % _MOST_UNREAD == 0:
                self._read_terms()
            for callback in self._callbacks:
                callback.on_step(state)
        self._agree_on_stopping()

    def _read_terms(self) -> None:
        """Turn the latest steps' terms into numbers, summed over the processes, and refuse to go on from divergence."""
        for step, terms in enumerate(self._unread, start=self.state.step + 1 - len(self._unread)):
            totals: Counter[str] = Counter()
            for own in distributed.exchange({name: float(term) for name, term in terms.items()}):
                totals.update(own)
            if totals.pop(_DIVERGED):
                if self.run:
                    self.run.end()
                raise InputError(
                    f"Training diverged at step {step}: the gradient is not finite. Lower lr or inner_lr, "
                    "and check the inputs for extreme values."
                )
            self.state.terms = dict(totals)
            self._unlogged.append({"stage": self.stage, "step": step, **totals})
        self._unread = []

    def _agree_on_stopping(self) -> None:
        state = self.state
        if self.callbacks:
            wishes = distributed.exchange({"stop": bool(state.stop), "end_stage": bool(state.end_stage)})
            state.stop, state.end_stage = (any(each[name] for each in wishes) for name in ("stop", "end_stage"))

    def _close_step(self) -> None:
        """Validate and checkpoint, where either is due."""
        state = self.state
        if state.finished:
            self._read_terms()
        if not self.validate:
            state.kept_step = state.step
        elif state.finished or state.step % max(25, self.steps // 8) == 0:
            self._read_terms()
            self._unlogged[-1] |= prefixed("validation ", self._validate(self.validate))
            for callback in self._callbacks:
                callback.on_validation(state)
            self._agree_on_stopping()
        if self.run and self.run.writes and (state.finished or time.monotonic() >= self._next_save):
            self._read_terms()
            self._save(self.run)

    def _validate(self, validate: Callable[[], tuple[Scores, list[float]]]) -> Scores:
        with evaluating(self.module), seeded(self.seed):
            scores, accuracies = distributed.from_first({"found": validate()})["found"]
        state = self.state
        state.validation[state.step], self._accuracies[state.step] = scores, accuracies
        means = state.validation
        chosen = (self.choose or best_step)(means, self._accuracies)
        if chosen == state.step:
            state.kept_step, self._best = chosen, {name: each.detach().clone() for name, each in self._tensors.items()}
        elif chosen != state.kept_step:
            raise ValueError(f"Step {chosen} was chosen, but only steps {state.kept_step} and {state.step} are held.")
        self.updates.note_validation(scores)
        return scores

    @torch.no_grad()
    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._tensors[name].copy_(value)

    def _save(self, run: Run) -> None:
        start = time.monotonic()
        values = {name: getattr(self.state, name) for name in _CHECKPOINTED} | self.updates.stored()
        values |= {"accuracies": self._accuracies, "finished": self.state.finished}
        run.save(self.stage, values | prefixed("now.", self._tensors) | prefixed("best.", self._best), self._unlogged)
        self._unlogged = []
        # As often as costs a twentieth of the time.
        self._next_save = time.monotonic() + 20 * (time.monotonic() - start)

    def _restore(self, stored: Stored) -> None:
        vars(self.state).update({name: stored.values[name] for name in _CHECKPOINTED})
        self.state.validation = {int(step): scores for step, scores in stored.values["validation"].items()}
        self._assign(stored.under("now."))
        self._accuracies = {int(step): each for step, each in stored.values["accuracies"].items()}
        self._best = stored.under("best.")
        self.updates.restore(stored, self.state.step, self.state.validation)
