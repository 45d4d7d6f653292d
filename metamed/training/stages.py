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
from metamed.training.updates import MakeOptimizer, MakeSchedule, Updates
from metamed.training.validation import Validation
from tasksets.common.errors import InputError


@dataclass
class StageRunner:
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

    def with_defaults(self, schedule: MakeSchedule, precision: torch.dtype) -> "StageRunner":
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
            Updates(groups, steps, self.optimizer, self.schedule, self.precision or torch.float32),
            steps,
            batch,
            self.seed,
            validate=partial(validation.scores, learner) if validation else None,
            choose=validation.kept_step if validation else max,
            stage=f"{name} {taken + 1}" if taken else name,
            after=self.states[-1] if self.states else None,
            run=self.run,
            callbacks=self.callbacks,
        )
        trainer.state.module = learner
        self.states.append(trainer.train())
        self.updates = trainer.updates.description


def parameter_groups(learner: Learner, lr: float | None, spared: Sequence[nn.Parameter] = ()) -> list[dict[str, Any]]:
    """The encoder's trainable parameters and the learner's own, each with `lr` or the step size that suits them.

    The `spared` ones are left out, unless there are no others.
    """
    in_encoder = {id(each) for each in learner.encoder.parameters()}
    trainable = [each for each in learner.parameters() if each.requires_grad]
    trainable = [each for each in trainable if id(each) not in map(id, spared)] or trainable
    own_rate = learner.lr or learner.encoder.learner_lr or max(learner.encoder.lr, 1e-3)
    groups = [
        {"params": [each for each in trainable if id(each) in in_encoder], "lr": lr or learner.encoder.lr},
        {"params": [each for each in trainable if id(each) not in in_encoder], "lr": lr or own_rate},
    ]
    if not trainable:
        raise InputError("The learner has no trainable parameter. Unfreeze its encoder, or use adapt without training.")
    return [group for group in groups if group["params"]]
