"""Testing on a number."""

from typing import Any

import numpy as np
from sklearn.base import clone
from torch import Tensor

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import NumberPredictor
from metamed.evaluation import baselines
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.report.measures import Parts
from metamed.evaluation.report.metrics import COVERAGE, COVERED, ERROR, WIDTH, Wording
from metamed.evaluation.tasks.base import Named, Task
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort

_ROWS_FOR_UNITS = 500


class NumberTask(Task):
    """An answer has one output, whose numbers are the prediction and, where the method gives one, its interval."""

    title = "A number"
    wording = Wording(
        [ERROR, COVERED, WIDTH],
        [],
        "",
        "Errors and widths in the label's units, proportions in percent",
        "The 90% interval is the range that the predictor gave for each number. It has no width where too little was "
        "known to bound it.",
        digits=".3g",
        best="min",
    )

    def describe(self, trials: list[Trial]) -> None:
        if np.intersect1d(self.cohort.units[trials[0].support], self.cohort.units[trials[0].query]).size:
            self.title = "A new patient"

    def set_up(self) -> None:
        """Also refuse a cohort in other units. One episode cannot show that, since its patient may just be extreme."""
        super().set_up()
        sample = self.cohort.take(np.random.default_rng(0).permutation(len(self.cohort))[:_ROWS_FOR_UNITS])
        for _, learner in self.methods.each:
            if learner.trained:
                learner.encoder.check_ranges(learner.encoder.prepare(sample))

    def answers(self, predictor: NumberPredictor, queries: Cohort, trial: Trial) -> Answers:
        estimates = _estimates(predictor, queries)
        return _answers(estimates.double().numpy(), predictor.intervals(estimates, COVERAGE))

    def baselines(self, inputs: TrialInputs) -> Named:
        mean = inputs.support.column("label").astype(float).mean()
        yield baselines.MEAN, _answers(np.full(len(inputs.queries), mean))
        if inputs.learner.known:
            unadapted = adapt(inputs.support.take([]), inputs.learner)
            yield baselines.UNADAPTED, _answers(_estimates(unadapted, inputs.queries).numpy())

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        return _answers(clone(estimator).fit(examples, support.column("label").to_numpy(float)).predict(queries))

    def measure(self, answers: Answers, labels: np.ndarray) -> Parts:
        truth, (guess, *bounds) = labels.astype(float)[:, None], np.moveaxis(answers.values, 2, 0)
        found = {ERROR: [np.abs(guess - truth)]}
        if bounds:
            low, high = bounds
            found |= {COVERED: [1.0 * ((low <= truth) & (truth <= high))], WIDTH: [high - low]}
        return found


def _estimates(predictor: Predictor, queries: Cohort) -> Tensor:
    return predictor.scorer.map(predictor.scorer, queries, checked=False)


def _answers(*columns: np.ndarray) -> Answers:
    return Answers(["value"], np.column_stack(columns)[:, None])
