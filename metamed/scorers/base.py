"""The base class of scorers."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from metamed.core.randomness import PrivateDraws, seeded
from metamed.encoders.base import Encoder
from metamed.learners.base import Learner, State
from metamed.scorers.batches import TensorFunction, in_batches
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Support
from metamed.targets import Target
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


@dataclass(frozen=True, eq=False)
class Scorer:
    """A learner adapted to one task: a function from prepared inputs to uncalibrated logits.

    A scorer writes `fitted_state` and `logits`.

    Attributes:
        shots: The outputs in order, each with its count of examples.
        label_statistics: See `Target.label_statistics`.
        state: The task's parameters, once it is `fitted`.
    """

    name: ClassVar[str]
    learner: Learner
    shots: dict[str, int]
    options: AdaptOptions
    label_statistics: State
    state: State

    def fitted_state(self, support: Support) -> State:
        """The task's parameters, from these examples."""
        raise NotImplementedError

    def logits(self, inputs: Tensor) -> Tensor:
        """One batch of prepared inputs on the learner's device to `[n, outputs]`."""
        raise NotImplementedError

    def expected_scale(self) -> float | None:
        """The factor that calibrated such logits in training, if there is one."""
        raise NotImplementedError

    @torch.no_grad()
    def fitted(self, support: Support) -> Self:
        """A scorer of the same outputs, adapted to these examples alone."""
        with repeatable(self.learner, self.options.seed):
            return replace(self, state=self.fitted_state(support))

    @cached_property
    def classes(self) -> list[str]:
        return list(self.shots)

    @property
    def encoder(self) -> Encoder:
        return self.learner.encoder

    @property
    def target(self) -> Target:
        return self.learner.target

    def __call__(self, prepared: Tensor) -> Tensor:
        """Logits `[n, outputs]` on the CPU, of any number of prepared inputs."""
        scores = in_batches(self.learner, prepared, self.logits).cpu()
        if not scores.isfinite().all():
            raise InputError(
                f'The learner "{self.learner.name}" gives scores that are not finite. Check the inputs for extreme '
                "values, and if it adapts by gradient steps, lower its inner_lr."
            )
        return scores

    def vectors(self, prepared: Tensor) -> Tensor:
        """The encoder's vectors `[n, d]` on the CPU, of any number of prepared inputs."""
        return in_batches(self.learner, prepared).cpu()

    def scores(self, cohort: Cohort) -> Tensor:
        """Logits `[n, outputs]` of a cohort's inputs."""
        return self.map(self, cohort).view(-1, len(self.shots))

    def map(self, function: TensorFunction, cohort: Cohort, checked: bool = True) -> Tensor:
        """A function of each prepared input of a cohort. If `checked`, inputs in other units are refused."""
        if not len(cohort):
            return torch.empty(0)
        if (batches := math.ceil(len(cohort) / self.learner.batch_rows)) > 1:
            self.encoder.preload(cohort)
        results = []
        for rows in np.array_split(range(len(cohort)), batches):
            inputs = self.encoder.prepare(cohort.take(rows))
            if checked:
                self.encoder.check_ranges(inputs)
            results.append(in_batches(self.learner, inputs, function).cpu())
        return torch.cat(results)


def repeatable(learner: Learner, seed: int) -> AbstractContextManager[None]:
    """Seeds the global generators for a learner that may draw from them. Other threads use them too."""
    return nullcontext() if learner.traits.deterministic else seeded(seed)


def loading(cohort: Cohort, seed: int) -> AbstractContextManager[None]:
    """Seeds the global generators if loading the cohort's inputs may draw from them."""
    return seeded(seed) if cohort.source.may_draw else nullcontext()


def initialising(learner: Learner, seed: int) -> AbstractContextManager[object]:
    """Makes the weights of the layers that a learner builds follow the seed, with no global generator if it can."""
    return PrivateDraws(seed) if learner.traits.deterministic else seeded(seed)
