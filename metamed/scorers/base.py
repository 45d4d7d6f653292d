"""The base class of scorers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from metamed.core.randomness import PrivateDraws, seeded
from metamed.encoders.base import Encoder
from metamed.learners.base import Learner, State
from metamed.learners.choice import on_vectors
from metamed.scorers.batches import in_batches
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import MANY_CLASSES, Support, count_patients
from metamed.targets.calibration import HeldOut
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows

_MOST_FOLDS, _MOST_HELD = 5, 1000  # For many classes.
_MOST_NUMBERS = 50_000_000  # Of the vectors that folds share.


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

    def expected_scale(self) -> float | None:
        """The factor that calibrated such logits in training, if there is one."""
        return None

    @classmethod
    @torch.no_grad()
    def fit(cls, learner: Learner, support: Support, shots: dict[str, int], options: AdaptOptions) -> Self:
        with repeatable(learner, options.seed):
            state = cls.fitted_state(learner, support, list(shots), options)
        return cls(learner, shots, state, support.label_statistics)

    @property
    def encoder(self) -> Encoder:
        return self.learner.encoder

    def forward(self, prepared: Tensor) -> Tensor:
        """Logits `[n, outputs]` on the CPU, of any number of prepared inputs."""
        scores = in_batches(self.learner, self.logits, prepared).cpu()
        if not scores.isfinite().all():
            raise InputError(
                f'The learner "{self.learner.name}" gives scores that are not finite. Check the inputs for extreme '
                "values, and if it adapts by gradient steps, lower its inner_lr."
            )
        return scores

    def vectors(self, prepared: Tensor) -> Tensor:
        """The encoder's vectors `[n, d]` on the CPU, of any number of prepared inputs."""
        return in_batches(self.learner, self.encoder, prepared).cpu()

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
            results.append(in_batches(self.learner, function, inputs).cpu())
        return torch.cat(results) if results else torch.empty(0)

    def held_out(self, support: Support, options: AdaptOptions, most_folds: int, of: str | None = None) -> HeldOut:
        """The support examples that can be held out, each with its scores from the other patients.

        Of many classes' examples, only a sample is held out, or else all of the patients `of` one class.
        """
        units, target = support.likely_units(self.learner), self.learner.target
        many = len(self.classes) > MANY_CLASSES
        folds = support.folds(_MOST_FOLDS if many else most_folds, units, target.strata(support.labels))
        rows = np.concatenate([np.empty(0, np.intp), *folds])
        patients = count_patients(target, [support.labels[row] for row in rows], units[rows])
        sampled = many and len(rows) > _MOST_HELD
        if of is not None:
            wanted = np.isin(units, units[[of in target.outputs([label]) for label in support.labels]])
            folds = [fold[wanted[fold]] for fold in folds if wanted[fold].any()]
        elif sampled:
            folds = _sample(folds, units, options.seed)
        scores = torch.cat([torch.empty(0, len(self.classes)), *self._fold_scores(support, options, folds)])
        rows = np.concatenate([rows[:0], *folds])
        y = support.take(rows).y(target, self.classes)
        return HeldOut(rows, scores, y, units[rows], torch.tensor([patients[name] for name in self.classes]), sampled)

    def tested_on(self, validation: Support) -> HeldOut:
        """The scores of cases that are no part of the support set."""
        target, units = self.learner.target, validation.likely_units(self.learner)
        patients = count_patients(target, validation.labels, units)
        scores, y = self(validation.inputs).float(), validation.y(target, self.classes)
        return HeldOut(np.arange(len(y)), scores, y, units, torch.tensor([patients[name] for name in self.classes]))

    def _fold_scores(self, support: Support, options: AdaptOptions, folds: list[Rows]) -> Iterator[Tensor]:
        learner, inputs, pool = self.learner, support.inputs, support.pool
        numbers = (len(inputs) + (0 if pool is None else len(pool))) * learner.width
        if learner.traits.reads_vectors and learner.target.reads_vectors and folds and numbers <= _MOST_NUMBERS:
            embed = partial(in_batches, learner, learner.encoder)
            support = replace(support, inputs=embed(inputs), pool=None if pool is None else embed(pool))
            learner = on_vectors(learner)
        for fold in folds:
            rest = support.take(np.setdiff1d(np.arange(len(support.examples)), fold))
            yield self.fit(learner, rest, self.shots, options)(support.take(fold).inputs).float()


def repeatable(learner: Learner, seed: int) -> AbstractContextManager[None]:
    """Seeds the global generators for a learner that may draw from them. Other threads use them too."""
    return nullcontext() if learner.traits.deterministic else seeded(seed)


def loading(cohort: Cohort, seed: int) -> AbstractContextManager[None]:
    """Seeds the global generators if loading the cohort's inputs may draw from them."""
    return seeded(seed) if cohort.source.may_draw else nullcontext()


def initialising(learner: Learner, seed: int) -> AbstractContextManager[object]:
    """Makes the weights of the layers that a learner builds follow the seed, with no global generator if it can."""
    return PrivateDraws(seed) if learner.traits.deterministic else seeded(seed)


def _sample(folds: list[Rows], units: Rows, seed: int) -> list[Rows]:
    """The first folds, cut to whole units that have about `_MOST_HELD` rows together."""
    turns, kept, room = np.random.default_rng(seed).permutation(units.max() + 1)[units], [], _MOST_HELD
    for fold in folds:
        if room > 0:
            kept.append(fold[turns[fold] <= np.sort(turns[fold])[:room][-1]])
            room -= len(kept[-1])
    return kept
