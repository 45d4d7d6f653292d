"""Adapting one learner to many support sets from one cohort, with each input embedded once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictors import Predictor, adapted
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner
from metamed.learners.choice import on_vectors
from metamed.scorers.base import repeatable
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Example, Support
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_MOST_NUMBERS = 250_000_000  # Of the vectors that trials share.


@dataclass
class EmbeddedTrials:
    """A learner's answers to trials, as `adapt` gives them.

    A learner that declares `reads_vectors` is adapted to vectors that all the trials share. Any other goes through
    `adapt`, as does one whose encoder takes its statistics from each support set.
    """

    learner: Learner
    cohort: Cohort
    trials: list[Trial]
    keep_known: bool = False
    transductive: bool = False
    pool_method: str | None = None

    def __post_init__(self) -> None:
        self.rows = np.unique(np.concatenate([side for trial in self.trials for side in (trial.support, trial.query)]))
        encoder_is_fixed = self.learner.trained or not self.learner.encoder.fits_on_support
        self.shares_vectors = encoder_is_fixed and 0 < len(self.rows) * self.learner.width <= _MOST_NUMBERS

    def answers(self, trial: Trial) -> Answers:
        with repeatable(self.learner, trial.seed):
            if self.shares_vectors and self.learner.traits.reads_vectors:
                queries = self._embedded(trial.query).inputs
                support = replace(self._embedded(trial.support), pool=queries if self.transductive else None)
                options = AdaptOptions(self.keep_known, seed=trial.seed, pool_method=self.pool_method)
                predictor = adapted(on_vectors(self.learner), support, options)
            else:
                predictor = self._adapted(trial)
                queries = predictor.learner.encoder.prepare(self.cohort.take(trial.query))
            return answers_of(predictor, queries, trial.calibrated)

    def inputs(self, trial: Trial) -> TrialInputs:
        """What the estimators and baselines get of the trial, if this is the first learner."""
        if self.shares_vectors:
            return TrialInputs(self.cohort, trial, self.learner, lambda rows: self._embedded(rows).inputs)
        return TrialInputs(self.cohort, trial, self._adapted(trial).learner)

    def _embedded(self, rows: Rows) -> Support:
        return self._everything.take(self.rows.searchsorted(rows))

    @cached_property
    @torch.no_grad()
    def _everything(self) -> Support:
        cohort = self.cohort.take(self.rows)
        units = ((str(unit),) for unit in self.cohort.units[self.rows])
        examples = tuple(map(Example, cohort.column("label"), units, cohort.soft_labels))
        return Support(self.learner.embed(cohort), examples)

    def _adapted(self, trial: Trial) -> Predictor:
        support = self.cohort.take(trial.support)
        return adapt(
            support,
            self.learner,
            keep_known=self.keep_known,
            unlabelled=self.cohort.take(trial.query).without_labels() if self.transductive else None,
            pool_method=self.pool_method,
            new_classes=support.classes,
            seed=trial.seed,
        )


def answers_of(predictor: Any, prepared: Tensor, calibrated: bool) -> Answers:
    """The predictor's probabilities for prepared inputs. Only `calibrated` ones cost further adaptations."""
    scores = predictor.scorer(prepared)
    probabilities = predictor.probabilities(scores) if calibrated else scores.cpu().double().softmax(dim=1)
    return Answers(predictor.classes, probabilities.numpy(), calibrated)
