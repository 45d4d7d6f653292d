"""The one training loop. It knows only a module with `loss(item)`, and items by index."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from metamed.core import distributed
from metamed.core.modules import evaluating, trained_tensors
from metamed.core.randomness import seeded
from metamed.storage import Stored, prefixed
from metamed.training.callbacks import Callback, Scores, TrainingState
from metamed.training.gradients import Gradients, Terms
from metamed.training.run import Run
from metamed.training.updates import Updates
from tasksets.common.errors import InputError

_CHECKPOINTED = ("step", "terms", "kept_step", "notes", "stop", "end_stage")
_DIVERGED = "has diverged"
_MOST_UNREAD = 25  # Steps between two looks at a GPU's results.


@dataclass
class Trainer:
    """Runs one stage of training.

    Step `s` takes the items from `s * batch` on, and all its randomness from the seed and their indices, so a
    resumed run ends as an unbroken one does. Within `distributed.together`, each process takes a part of a step's
    items, and the weights are those that one process would reach.

    Attributes:
        validate: Gives the module's mean scores, and its accuracy in each of some fixed episodes.
        choose: Gets the episodes' accuracies in all validations so far, by step. It returns the step to keep, which
            must be the newest or the one that it returned before. By default it is the newest.
        stage: Its name in the log and for callbacks. The stages that share a `run` need different names.
        after: The final state of the stage before, whose `notes` and `stop` carry over.
    """

    module: nn.Module
    item: Callable[[int], Any]
    updates: Updates
    steps: int
    batch: int
    seed: int
    validate: Callable[[], tuple[Scores, list[float]]] | None = None
    run: Run | None = None
    callbacks: Sequence[Callback] = ()
    choose: Callable[[dict[int, list[float]]], int] = max
    stage: str = "learner"
    after: TrainingState | None = None

    def __post_init__(self) -> None:
        self.state = TrainingState(self.module, self.updates.optimizer, self.steps, self.stage)
        if self.after:
            self.state.notes, self.state.stop = self.after.notes, self.after.stop
        self._tensors = trained_tensors(self.module)
        self._best: dict[str, Tensor] = {}
        self._accuracies: dict[int, list[float]] = {}
        self._unread: dict[int, Terms] = {}  # The latest steps' terms, which a GPU may still be computing.
        self._unlogged: list[dict[str, Any]] = []
        self._next_save = 0.0

    def train(self) -> TrainingState:
        """Take the steps that are left, and leave the module in eval mode with the weights of the kept step."""
        state = self.state
        self._check_processes_agree()
        self.module.train()
        with Gradients(self.module, self.item, self.updates, self.batch, self.seed) as gradients, ExitStack() as stack:
            if stored := self.run and self.run.resume(self.stage, self.updates.description):
                self._restore(stored)
            for callback in self.callbacks:
                callback.on_start(state)
                stack.callback(callback.close)
            self._agree_on_stopping()
            if not stored:
                self._unlogged.append({"stage": self.stage, "step": 0, "path": gradients.path})
                self._close_step()
            hidden = None if state.leads else True  # With None, the bar shows on a terminal alone.
            with tqdm(
                None, self.stage, self.steps, leave=False, disable=hidden, unit="step", initial=state.step
            ) as bar:
                while not state.finished:
                    self._take_step(gradients)
                    bar.set_postfix(loss=f"{state.loss:.3f}", refresh=False)
                    bar.update()
                    self._close_step()
            self._assign(self._best)
            running = {name: each for name, each in self._tensors.items() if not each.requires_grad}
            self._assign(distributed.from_first(running))
            self.module.eval().zero_grad()
            for callback in self.callbacks:
                callback.on_end(state)
        return state

    def _check_processes_agree(self) -> None:
        plan = {"steps": self.steps, "batch": self.batch, "seed": self.seed} | self.updates.description
        for name, value in plan.items():
            if any(other[name] != str(value) for other in distributed.exchange({name: str(value)})):
                raise InputError(f"The processes differ in their {name}. Give them all the same arguments.")

    def _take_step(self, gradients: Gradients) -> None:
        state = self.state
        terms = gradients.compute(state.step)
        with seeded(self.seed, state.step, 2):
            state.step += 1
            self._unread[state.step] = terms | {_DIVERGED: self.updates.take_step()}
            # Reading a number waits for a GPU, which would then be idle while the next step is loaded.
            must_read = self.updates.device.type == "cpu" or self.callbacks or distributed.size() > 1
            if must_read or state.step % _MOST_UNREAD == 0:
                self._read_terms()
            for callback in self.callbacks:
                callback.on_step(state)
        self._agree_on_stopping()

    def _read_terms(self) -> None:
        """Turn the latest steps' terms into numbers, summed over the processes, and refuse to go on from divergence."""
        for step, terms in self._unread.items():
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
        self._unread.clear()

    def _agree_on_stopping(self) -> None:
        """A callback in any process ends the stage, or the run, in all of them."""
        state = self.state
        if self.callbacks:
            for wishes in distributed.exchange({"stop": bool(state.stop), "end_stage": bool(state.end_stage)}):
                state.stop, state.end_stage = state.stop or wishes["stop"], state.end_stage or wishes["end_stage"]

    def _close_step(self) -> None:
        """Validate and checkpoint, where either is due."""
        state = self.state
        if state.finished:
            self._read_terms()
        if not self.validate:
            state.kept_step = state.step
        elif state.finished or state.step % max(25, self.steps // 8) == 0:
            self._validate(self.validate)
        if self.run and self.run.writes and (state.finished or time.monotonic() >= self._next_save):
            self._save(self.run)

    def _validate(self, validate: Callable[[], Any]) -> None:
        self._read_terms()
        with evaluating(self.module), seeded(self.seed):
            scores, accuracies = distributed.from_first({"found": validate()})["found"]
        state = self.state
        state.validation[state.step], self._accuracies[state.step] = scores, accuracies
        self._unlogged[-1] |= prefixed("validation ", scores)
        if self.choose(self._accuracies) == state.step:
            state.kept_step = state.step
            self._best = {name: each.detach().clone() for name, each in self._tensors.items()}
        self.updates.note_validation(scores)
        for callback in self.callbacks:
            callback.on_validation(state)
        self._agree_on_stopping()

    @torch.no_grad()
    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._tensors[name].copy_(value)

    def _save(self, run: Run) -> None:
        self._read_terms()
        state, start = self.state, time.monotonic()
        values = {name: vars(state)[name] for name in _CHECKPOINTED} | self.updates.stored()
        # As pairs, since JSON would turn the steps into text.
        values |= {"validation": list(state.validation.items()), "accuracies": list(self._accuracies.items())}
        values |= prefixed("now.", self._tensors) | prefixed("best.", self._best)
        run.save(self.stage, values, self._unlogged)
        self._unlogged.clear()
        # As often as costs a twentieth of the time.
        self._next_save = time.monotonic() + 20 * (time.monotonic() - start)

    def _restore(self, stored: Stored) -> None:
        state = self.state
        vars(state).update({name: stored.values[name] for name in _CHECKPOINTED})
        state.validation, self._accuracies = dict(stored.values["validation"]), dict(stored.values["accuracies"])
        self._assign(stored.under("now."))
        self._best = stored.under("best.")
        self.updates.restore(stored, state)
