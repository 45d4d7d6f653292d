"""The one training loop. It knows only a module with `loss(item)`, and items by index."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from metamed.learners.base import logged_terms
from metamed.modules import evaluating, seeded, trained_tensors
from metamed.storage import Stored, prefixed
from metamed.training.run import Run
from tasksets.errors import InputError

Scores = dict[str, float]  # "accuracy" and "loss"
_MOST_GRADIENT_NORM = 10.0


@dataclass
class Trainer:
    """Adam with a cosine decay. Step `s` takes the items from `s * batch` on, and all its randomness from the seed
    and their indices, so a resumed run ends as an unbroken one does.

    Attributes:
        groups: Parameters with their step sizes, as torch's optimisers take them.
        validate: Scores the module. The weights that do best are kept, the starting ones included.
    """

    module: nn.Module
    item: Callable[[int], Any]
    groups: Sequence[dict[str, Any]]
    steps: int
    batch: int
    seed: int
    validate: Callable[[], Scores] | None = None
    run: Run | None = None
    step: int = 0
    kept_step: int = 0
    validation: dict[int, Scores] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tensors = trained_tensors(self.module)
        self._best: dict[str, Tensor] = {}
        self._rates = [group["lr"] for group in self.groups]
        self._parameters = [each for group in self.groups for each in group["params"]]
        self._optimizer = torch.optim.Adam(self.groups, fused=True)
        self._unlogged: list[dict[str, float]] = []
        self._next_save = 0.0

    def train(self) -> None:
        if self.run and (stored := self.run.resume()):
            self._restore(stored)
        else:
            self._close_step({})
        self.module.train()
        with tqdm(desc="Training", initial=self.step, total=self.steps, unit="step", disable=None, leave=False) as bar:
            while self.step < self.steps:
                terms = self._take_step()
                self._close_step(terms)
                bar.set_postfix(loss=f"{terms['loss']:.3f}", refresh=False)
                bar.update()
        self._assign(self._best)
        self.module.eval().zero_grad()

    def _take_step(self) -> dict[str, float]:
        self._optimizer.zero_grad()
        totals: dict[str, float] = defaultdict(float)
        for index in range(self.step * self.batch, (self.step + 1) * self.batch):
            with seeded(self.seed, index), logged_terms() as terms:
                loss = self.module.loss(self.item(index))  # type: ignore[operator]
                (loss / self.batch).backward()
            for name, term in (terms | {"loss": loss}).items():
                totals[name] += term.item() / self.batch
        if not nn.utils.clip_grad_norm_(self._parameters, _MOST_GRADIENT_NORM).isfinite():
            if self.run:
                self.run.end()
            raise InputError(
                f"Training diverged at step {self.step + 1}: the gradient is not finite. Lower lr or inner_lr, "
                "and check the inputs for extreme values."
            )
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * (1 + math.cos(math.pi * self.step / self.steps)) / 2
        self._optimizer.step()
        self.step += 1
        return totals

    def _close_step(self, terms: dict[str, float]) -> None:
        entry = {"step": self.step, **terms}
        finished = self.step == self.steps
        if not self.validate:
            self.kept_step = self.step
        elif finished or self.step % max(25, self.steps // 8) == 0:
            with evaluating(self.module), seeded(self.seed):
                self.validation[self.step] = scores = self.validate()
            entry |= prefixed("validation ", scores)
            best = self.validation[self.kept_step]
            if not self._best or (scores["accuracy"], -scores["loss"]) > (best["accuracy"], -best["loss"]):
                self.kept_step, self._best = self.step, {k: v.detach().clone() for k, v in self._tensors.items()}
        if self.run:
            self._unlogged.append(entry)
            if finished or time.monotonic() >= self._next_save:
                self._save(self.run)

    def _save(self, run: Run) -> None:
        start = time.monotonic()
        values = {"step": self.step, "kept_step": self.kept_step, "validation": self.validation}
        values |= prefixed("now.", self._tensors) | prefixed("best.", self._best)
        for number, moments in self._optimizer.state_dict()["state"].items():
            values |= prefixed(f"adam.{number}.", moments)
        run.save(values, self._unlogged)
        self._unlogged = []
        # As often as costs a twentieth of the time.
        self._next_save = time.monotonic() + 20 * (time.monotonic() - start)

    def _restore(self, stored: Stored) -> None:
        self.step, self.kept_step = stored.values["step"], stored.values["kept_step"]
        self.validation = {int(step): scores for step, scores in stored.values["validation"].items()}
        self._assign(stored.under("now."))
        self._best = stored.under("best.")
        state = {number: stored.under(f"adam.{number}.") for number in range(len(self._parameters))}
        moved = {number: moments for number, moments in state.items() if moments}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moved})

    @torch.no_grad()
    def _assign(self, values: dict[str, Tensor]) -> None:
        for name, value in values.items():
            self._tensors[name].copy_(value)
