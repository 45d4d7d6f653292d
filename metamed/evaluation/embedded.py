"""Adapting one learner to many support sets from one cohort, with each input embedded once."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.core.modules import clone
from metamed.encoders.base import Encoder
from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Example, Support
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_MOST_NUMBERS = 250_000_000


class _Vectors(Encoder):
    estimates = True

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs


class EmbeddedTrials:
    """Most learners only call their encoder, so its vectors can stand in for the inputs. Whether this one does is
    found by answering the first trial both ways. If they differ, every trial goes through `adapt`.
    """

    def __init__(self, learner: Learner, cohort: Cohort, trials: list[Trial], keep_known: bool, pooled: bool) -> None:
        self.learner, self.cohort, self.keep_known, self.pooled = learner, cohort, keep_known, pooled
        self.quick = False
        # A table's units are checked for each support set, and an untrained one takes its statistics from it.
        if "table" in learner.encoder.kinds or not learner.width:
            return
        self._twin = clone(learner)
        self._twin.encoder = _Vectors()
        rows = np.unique(np.concatenate([side for trial in trials for side in (trial.support, trial.query)]))
        if len(rows) * learner.width <= _MOST_NUMBERS and self._agrees(trials[0]):
            self._embed(rows)
            self.quick = True

    def answers(self, trial: Trial) -> Answers:
        return self._from_vectors(trial) if self.quick else self._from_inputs(trial)

    def _agrees(self, trial: Trial) -> bool:
        trial = replace(trial, calibrated=False)
        usual = self._from_inputs(trial).chances
        self._embed(np.union1d(trial.support, trial.query))
        try:
            return np.allclose(self._from_vectors(trial).chances, usual, rtol=1e-3, atol=1e-6)
        except Exception:  # It reaches into its encoder, as MAML does.
            return False

    @torch.no_grad()
    def _embed(self, rows: Rows) -> None:
        cohort = self.cohort.take(rows)
        ties = ((str(unit),) for unit in self.cohort.units[rows])
        examples = tuple(map(Example, cohort.column("label"), ties, cohort.soft_labels))
        self._rows, self._all = rows, Support(self.learner.embed(cohort), examples)

    def _from_vectors(self, trial: Trial) -> Answers:
        support = self._all.take(self._rows.searchsorted(trial.support))
        queries = self._all.inputs[torch.from_numpy(self._rows.searchsorted(trial.query))]
        support = replace(support, pool=queries) if self.pooled else support
        predictor = Predictor.adapted(self._twin, support, AdaptOptions(self.cohort.kind, self.keep_known))
        return answers_of(predictor, queries, trial.calibrated)

    def _from_inputs(self, trial: Trial) -> Answers:
        support, queries = self.cohort.take(trial.support), self.cohort.take(trial.query)
        pool = queries.without_labels() if self.pooled else None
        predictor = adapt(support, self.learner, keep_known=self.keep_known, unlabelled=pool)
        return answers_of(predictor, predictor.learner.encoder.prepare(queries), trial.calibrated)


def answers_of(predictor: Predictor, prepared: Tensor, calibrated: bool) -> Answers:
    scores = predictor.score_prepared(prepared)
    chances = predictor.chances(scores) if calibrated else scores.double().softmax(dim=1)
    return Answers(predictor.classes, chances.numpy(), calibrated)
