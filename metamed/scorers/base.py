"""What every scorer offers."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from metamed.encoders.base import Encoder
from metamed.learners.base import Learner, State
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Support
from metamed.targets.calibration import HeldOut
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


class Scorer(nn.Module):
    """A learner adapted to one task: a module from prepared inputs to uncalibrated logits. It never changes.

    A scorer writes `suits`, `fitted_state` and `logits`.

    Attributes:
        shots: The outputs in order, each with its count of examples.
        state: The task's parameters.
        label_statistics: See `Target.label_statistics`.
    """

    name: ClassVar[str]

    def __init__(self, learner: Learner, shots: dict[str, int], state: State, label_statistics: State) -> None:
        super().__init__()
        self.learner, self.shots, self.state, self.label_statistics = learner, shots, state, label_statistics
        self.classes = list(shots)

    @classmethod
    def suits(cls, learner: Learner, options: AdaptOptions) -> bool:
        return True

    @classmethod
    def fitted_state(cls, learner: Learner, support: Support, classes: list[str], options: AdaptOptions) -> State:
        """The task's parameters, for these outputs."""
        raise NotImplementedError

    def logits(self, inputs: Tensor) -> Tensor:
        """One batch of prepared inputs on the learner's device to `[n, outputs]`."""
        raise NotImplementedError

    def expected_scale(self, facts: Mapping[str, Any]) -> float | None:
        """The factor that calibrated such logits in training, if `facts`, its record, has one."""
        return None

    @classmethod
    @torch.no_grad()
    def fit(cls, learner: Learner, support: Support, shots: dict[str, int], options: AdaptOptions) -> Self:
        return cls(learner, shots, cls.fitted_state(learner, support, list(shots), options), support.label_statistics)

    @property
    def encoder(self) -> Encoder:
        return self.learner.encoder

    def forward(self, prepared: Tensor) -> Tensor:
        """Logits `[n, outputs]` on the CPU, of any number of prepared inputs."""
        scores = self._in_batches(self.logits, prepared)
        if not scores.isfinite().all():
            raise InputError(
                f'The learner "{self.learner.name}" gives scores that are not finite. Check the inputs for extreme '
                "values, and if it adapts by gradient steps, lower its inner_lr."
            )
        return scores

    def scores(self, cohort: Cohort) -> Tensor:
        """Logits `[n, outputs]` of a cohort's inputs."""
        return self.map(self, cohort).view(-1, len(self.classes))

    def map(self, function: Callable[[Tensor], Tensor], cohort: Cohort, checked: bool = True) -> Tensor:
        """A function of each prepared input of a cohort. If `checked`, inputs in other units are refused."""
        batches, results = -(-len(cohort) // self.learner.batch_rows), []
        if batches > 1:
            self.encoder.preload(cohort)
        for rows in np.array_split(np.arange(len(cohort)), batches) if batches else ():
            inputs = self.encoder.prepare(cohort.take(rows))
            if checked:
                self.encoder.check_ranges(inputs)
            results.append(self._in_batches(function, inputs))
        return torch.cat(results) if results else torch.empty(0)

    def held_out(self, support: Support, options: AdaptOptions, most_folds: int) -> HeldOut:
        """The support examples that can be held out, each with its scores from the other patients."""
        units, scores = support.likely_units(self.learner), [torch.empty(0, len(self.classes))]
        folds = support.folds(most_folds, units, self.learner.target.strata(support.labels))
        for fold in folds:
            rest = support.take(np.setdiff1d(np.arange(len(units)), fold))
            scores.append(self.fit(self.learner, rest, self.shots, options)(support.take(fold).inputs).float())
        rows = np.concatenate([np.empty(0, np.intp), *folds])
        y = support.y(self.learner.target, self.classes)[rows]
        return HeldOut(rows, len(units), torch.cat(scores), y, units[rows])

    @torch.no_grad()
    def _in_batches(self, function: Callable[[Tensor], Tensor], prepared: Tensor) -> Tensor:
        parts = prepared.split(self.learner.batch_rows)
        return torch.cat([function(self.learner.to_device(part)).cpu() for part in parts])
