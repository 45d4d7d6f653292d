"""Adapting one learner to many support sets from one cohort, with each input embedded once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.core.modules import clone
from metamed.core.randomness import seeded
from metamed.encoders.base import Encoder
from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner
from metamed.scorers.options import AdaptOptions
from metamed.scorers.support import Example, Support
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

_MOST_NUMBERS = 250_000_000


class _Lookup(Encoder):
    """Stands in for an encoder whose vectors are known, and fails if it is copied, tuned or given changed inputs.

    Its inputs are `keys`, `[n, 2]`: a row's number, and a random number that shows any change made to it.
    """

    estimates = True

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.vectors, self.offset = vectors, nn.Parameter(vectors.new_zeros(()))  # Tuning would have to move this.
        self.keys = torch.stack([torch.arange(len(vectors)), torch.rand(len(vectors))], dim=1).to(vectors)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs[:, 0].long().clamp(0, len(self.keys) - 1)
        if not torch.equal(self.keys[rows], inputs):
            self._refuse()
        if (vectors := self.vectors[rows] + self.offset).requires_grad:
            vectors.register_hook(self._refuse)
        return vectors

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("The learner needs its own encoder and the real inputs.")

    __deepcopy__ = _refuse


class EmbeddedTrials:
    """A learner's answers to trials, as `adapt` gives them.

    Most learners only call their encoder, so its vectors can be looked up. A trial goes through `adapt` instead if the
    learner changes its inputs or reaches into its encoder, or if the two ways disagree on the first trial of its kind.

    Attributes:
        quick: The kinds of trial on which they agree.
    """

    def __init__(
        self,
        learner: Learner,
        cohort: Cohort,
        trials: list[Trial],
        keep_known: bool = False,
        pooled: bool = False,
        pool_method: str | None = None,
    ) -> None:
        self.learner, self.cohort, self.pooled = learner, cohort, pooled
        self.options = AdaptOptions(keep_known=keep_known, pool_method=pool_method)
        self.quick: set[tuple[str, int]] = set()
        rows = np.unique(np.concatenate([side for trial in trials for side in (trial.support, trial.query)]))
        if not 0 < len(rows) * learner.width <= _MOST_NUMBERS:
            return
        if learner.encoder.fits_on_support and not learner.trained:
            return
        self._twin = clone(learner)
        firsts = {trial.kind: trial for trial in reversed(trials)}
        self.quick = {kind for kind, trial in firsts.items() if self._agrees(replace(trial, calibrated=False))}
        if self.quick:
            self._embed(rows)

    def answers(self, trial: Trial) -> Answers:
        if trial.kind in self.quick:
            with suppress(Exception), seeded(trial.seed):
                return self._from_vectors(trial)
        with seeded(trial.seed):
            return self._from_inputs(trial)

    def _agrees(self, trial: Trial) -> bool:
        with seeded(trial.seed):
            usual = self._from_inputs(trial).values
        self._embed(np.union1d(trial.support, trial.query))
        with suppress(Exception), seeded(trial.seed):
            return np.allclose(self._from_vectors(trial).values, usual, rtol=1e-3, atol=1e-6)
        return False

    @torch.no_grad()
    def _embed(self, rows: Rows) -> None:
        cohort = self.cohort.take(rows)
        with seeded(0):
            self._twin.encoder = lookup = _Lookup(self.learner.embed(cohort))
        units = ((str(unit),) for unit in self.cohort.units[rows])
        examples = tuple(map(Example, cohort.column("label"), units, cohort.soft_labels))
        self._rows, self._all = rows, Support(lookup.keys, examples)

    def _from_vectors(self, trial: Trial) -> Answers:
        support = self._all.take(self._rows.searchsorted(trial.support))
        queries = self._all.inputs[torch.from_numpy(self._rows.searchsorted(trial.query))]
        support = replace(support, pool=queries) if self.pooled else support
        options = replace(self.options, seed=trial.seed)
        return answers_of(Predictor.adapted(self._twin, support, options), queries, trial.calibrated)

    def _from_inputs(self, trial: Trial) -> Answers:
        support, queries = self.cohort.take(trial.support), self.cohort.take(trial.query)
        predictor = adapt(
            support,
            self.learner,
            keep_known=self.options.keep_known,
            unlabelled=queries.without_labels() if self.pooled else None,
            pool_method=self.options.pool_method,
            new_classes=support.classes,
            seed=trial.seed,
        )
        return answers_of(predictor, predictor.learner.encoder.prepare(queries), trial.calibrated)


def answers_of(predictor: Predictor, prepared: Tensor, calibrated: bool) -> Answers:
    scores = predictor.scorer(prepared)
    probabilities = predictor.probabilities(scores) if calibrated else scores.cpu().double().softmax(dim=1)
    return Answers(predictor.classes, probabilities.numpy(), calibrated)
