"""The one training loop. It knows only a module with `loss(item)`, and items by index."""

import time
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
from metamed.training.gradients import Gradients
from metamed.training.replicas import Replicas, assign
from metamed.training.run import Run
from metamed.training.updates import MakeOptimizer, MakeSchedule, Updates
from tasksets.common.errors import InputError

Choose = Callable[[dict[int, Scores], dict[int, list[float]]], int]
_CHECKPOINTED = ("step", "terms", "validation", "kept_step", "notes", "stop", "end_stage")


def best_step(means: dict[int, Scores], accuracies: dict[int, list[float]]) -> int:
    """The earliest step with the highest accuracy and, among those, the lowest loss."""
    return max(means, key=lambda step: (means[step]["accuracy"], -means[step]["loss"]))


@dataclass
class Trainer:
    """Runs one stage of training.

    Step `s` takes the items from `s * batch` on, and all its randomness from the seed and their indices, so a
    resumed run ends as an unbroken one does. Within `distributed.together`, each process takes a share of a step's
    items, and the result is that of one process.

    Attributes:
        groups, optimizer, schedule, precision: See `Updates`.
        validate: Gives the module's mean scores, and its accuracy in each of some fixed episodes.
        choose: Gets the mean scores and the episodes' accuracies of all validations so far, by step. It returns the
            step to keep, which is the newest or the one that it returned before. By default `best_step`.
        stage: Its name in the log and for callbacks. The stages that share a `run` need different names.
        after: The final state of the stage before, whose `notes` and `stop` carry over.
        plain: Take one item at a time, and no shortcut. This is the reference for tests and benchmarks.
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
        self._unlogged: list[dict[str, Any]] = []
        self._next_save = 0.0

    def train(self) -> TrainingState:
        state, settings = self.state, self.updates.description
        plan = {"steps": int(self.steps), "batch": int(self.batch), "seed": int(self.seed), "optimiser": str(settings)}
        replicas = Replicas(self.module, self.updates.parameters, plan) if distributed.size() > 1 else None
        if stored := self.run and self.run.resume(self.stage, settings):
            self._restore(stored)
        self.module.train()
        with ExitStack() as stack:
            for callback in self._callbacks:
                callback.on_start(state)
                stack.callback(callback.close)
            self._agree_on_stopping()
            if not stored:
                self._close_step()
            with Gradients(self.module, self.item, self.updates, self.batch, self.seed, self.plain) as gradients:
                while not state.finished:
                    self._take_step(gradients, replicas)
                    self._close_step()
            assign(self._tensors, self._best)
            self.module.eval().zero_grad()
            self._tell("on_end")
        return state

    def _share(self, step: int) -> range:
        """The items that this process takes in a step."""
        return distributed.share(range(self.steps * self.batch)[step * self.batch : (step + 1) * self.batch])

    def _take_step(self, gradients: Gradients, replicas: Replicas | None) -> None:
        state = self.state
        for parameter in self.updates.parameters:  # The optimiser may hold only some of them.
            parameter.grad = None
        if replicas:
            replicas.start_step()
        terms = gradients.add(self._share(state.step), self._share(state.step + 1))
        state.terms = replicas.join_step(terms) if replicas else terms
        with seeded(self.seed, state.step, 2):
            if not self.updates.take_step():
                if self.run:
                    self.run.end()
                raise InputError(
                    f"Training diverged at step {state.step + 1}: the gradient is not finite. Lower lr or inner_lr, "
                    "and check the inputs for extreme values."
                )
            state.step += 1
            self._tell("on_step")

    def _tell(self, event: str) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self.state)
        if self.callbacks:
            self._agree_on_stopping()

    def _agree_on_stopping(self) -> None:
        state = self.state
        wishes = distributed.exchange({"stop": bool(state.stop), "end_stage": bool(state.end_stage)})
        state.stop, state.end_stage = (any(each[name] for each in wishes) for name in ("stop", "end_stage"))

    def _close_step(self) -> None:
        state = self.state
        entry = {"stage": self.stage, "step": state.step, **state.terms}
        if not self.validate:
            state.kept_step = state.step
        elif state.finished or state.step % max(25, self.steps // 8) == 0:
            entry |= prefixed("validation ", self._validate(self.validate))
            self._tell("on_validation")
        if self.run and self.run.writes:
            self._unlogged.append(entry)
            if state.finished or time.monotonic() >= self._next_save:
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
        self.updates.hear(scores)
        return scores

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
        assign(self._tensors, stored.under("now."))
        self._accuracies = {int(step): each for step, each in stored.values["accuracies"].items()}
        self._best = stored.under("best.")
        self.updates.restore(stored, self.state.step, self.state.validation)
