"""The one training loop. It knows only a module with `loss(item)`, and items by index."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from metamed.core import distributed
from metamed.core.modules import evaluating, seeded, trained_tensors
from metamed.storage import Stored, prefixed
from metamed.training.gradients import Gradients
from metamed.training.replicas import Replicas, assign
from metamed.training.run import Run
from tasksets.common.errors import InputError

Scores = dict[str, float]  # "accuracy" and "loss"
_MOST_GRADIENT_NORM = 10.0


@dataclass
class Trainer:
    """Adam with a cosine decay. Step `s` takes the items from `s * batch` on, and all its randomness from the seed
    and their indices, so a resumed run ends as an unbroken one does. Within `distributed.together`, each process takes
    a share of a step's items, and the result is that of one process.

    Attributes:
        groups: Parameters with their step sizes, as torch's optimisers take them.
        validate: Scores the module. The weights that do best are kept, the starting ones included.
        after_step: Called in every process once the weights have moved, before validation and the checkpoint.
        plain: Take one item at a time, and no shortcut. This is the reference for tests and benchmarks.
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
    after_step: Callable[[], None] | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        self._tensors = trained_tensors(self.module)
        self._best: dict[str, Tensor] = {}
        self._rates = [group["lr"] for group in self.groups]
        self._parameters = [each for group in self.groups for each in group["params"]]
        self._optimizer = torch.optim.Adam(self.groups, fused=True)
        self._unlogged: list[dict[str, float]] = []
        self._next_save = 0.0

    def train(self) -> None:
        plan = {"steps": int(self.steps), "batch": int(self.batch), "seed": int(self.seed)}
        replicas = Replicas(self.module, self._parameters, plan) if distributed.size() > 1 else None
        if self.run and (stored := self.run.resume()):
            self._restore(stored)
        else:
            self._close_step({})
        self.module.train()
        hidden = None if distributed.leads() else True
        with (
            Gradients(self.module, self.item, self.batch, self.seed, self.plain) as gradients,
            tqdm(desc="Training", initial=self.step, total=self.steps, unit="step", disable=hidden, leave=False) as bar,
        ):
            while self.step < self.steps:
                terms = self._differentiate(gradients, replicas)
                self._take_step()
                self._close_step(terms)
                bar.set_postfix(loss=f"{terms['loss']:.3f}", refresh=False)
                bar.update()
        assign(self._tensors, self._best)
        self.module.eval().zero_grad()

    def _share(self, step: int) -> range:
        """The items that this process takes in a step."""
        return distributed.share(range(self.steps * self.batch)[step * self.batch : (step + 1) * self.batch])

    def _differentiate(self, gradients: Gradients, replicas: Replicas | None) -> dict[str, float]:
        self._optimizer.zero_grad()
        if replicas:
            replicas.start_step()
        terms = gradients.add(self._share(self.step), self._share(self.step + 1))
        return replicas.join_step(terms) if replicas else terms

    def _take_step(self) -> None:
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
        if self.after_step:
            self.after_step()

    def _close_step(self, terms: dict[str, float]) -> None:
        entry = {"step": self.step, **terms}
        finished = self.step == self.steps
        if not self.validate:
            self.kept_step = self.step
        elif finished or self.step % max(25, self.steps // 8) == 0:
            with evaluating(self.module), seeded(self.seed):
                self.validation[self.step] = scores = distributed.from_first(self.validate())
            entry |= prefixed("validation ", scores)
            best = self.validation[self.kept_step]
            if not self._best or (scores["accuracy"], -scores["loss"]) > (best["accuracy"], -best["loss"]):
                self.kept_step, self._best = self.step, {k: v.detach().clone() for k, v in self._tensors.items()}
        if self.run and self.run.writes:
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
        assign(self._tensors, stored.under("now."))
        self._best = stored.under("best.")
        state = {number: stored.under(f"adam.{number}.") for number in range(len(self._parameters))}
        moved = {number: moments for number, moments in state.items() if moments}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moved})
