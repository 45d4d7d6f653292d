"""The stages of one call of `train`, which share its optimiser, callbacks and run folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from metamed.learners.base import Learner
from metamed.training.callbacks import Callback, TrainingState
from metamed.training.loop import Trainer
from metamed.training.run import Run
from metamed.training.updates import MakeOptimizer, MakeSchedule
from metamed.training.validation import Validation


@dataclass
class Stages:
    """Runs one stage after another through the `Trainer`.

    Attributes:
        states: How each finished stage ended.
        updates: The last stage's optimiser, schedule and precision, as JSON.
    """

    seed: int
    run: Run | None
    callbacks: Sequence[Callback]
    optimizer: MakeOptimizer | None
    schedule: MakeSchedule | None
    precision: torch.dtype | None
    states: list[TrainingState] = field(default_factory=list)
    updates: dict[str, Any] = field(default_factory=dict)

    def with_defaults(self, schedule: MakeSchedule, precision: torch.dtype) -> "Stages":
        """The same run, for stages that need this schedule and precision unless the user has chosen others."""
        own_schedule = self.schedule if self.schedule or self.optimizer else schedule
        return replace(self, schedule=own_schedule, precision=self.precision or precision)

    def train(
        self,
        name: str,
        module: nn.Module,
        item: Callable[[int], Any],
        groups: Sequence[dict[str, Any]],
        steps: int,
        batch: int,
        learner: Learner,
        validation: Validation | None = None,
    ) -> None:
        """Train `module`, which has a `loss(item)`. Callbacks see the `learner`, and `validation` scores it."""
        taken = sum(state.stage.rstrip(" 0123456789") == name for state in self.states)
        trainer = Trainer(
            module,
            item,
            groups,
            steps,
            batch,
            self.seed,
            validate=partial(validation.scores, learner) if validation else None,
            choose=validation.kept_step if validation else None,
            stage=f"{name} {taken + 1}" if taken else name,
            after=self.states[-1] if self.states else None,
            run=self.run,
            callbacks=self.callbacks,
            optimizer=self.optimizer,
            schedule=self.schedule,
            precision=self.precision or torch.float32,
        )
        trainer.state.module = learner
        self.states.append(trainer.train())
        self.updates = trainer.updates.description
