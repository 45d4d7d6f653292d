"""Testing on a number."""

from typing import Any, cast

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.evaluation import baselines, estimators
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.intervals import Floats
from metamed.evaluation.report.metrics import COVERED, ERROR, WIDTH, Wording
from metamed.evaluation.tasks.base import Named, Task
from metamed.evaluation.trials import Answers, Trial
from metamed.targets.number import Number
from tasksets.cohort import Cohort

_COVERAGE, _OUTPUTS = 0.9, ["value"]


class NumberTask(Task):
    """The columns of an answer are the prediction and, where the method gives one, its interval."""

    title = "A number"
    wording = Wording(
        [ERROR, COVERED, WIDTH],
        [],
        "",
        "Errors and widths in the label's units, shares in percent",
        "Shots are the labelled examples. No patient of the test was in training. The 90% interval is the range that "
        "the predictor gave for each number; it has no width where too little was known to bound it.",
        digits=".3g",
    )

    def run(self, methods: Methods, train_on: Cohort | None) -> tuple[list[Trial], Methods]:
        trials, methods = super().run(methods, train_on)
        if np.intersect1d(self.cohort.units[trials[0].support], self.cohort.units[trials[0].query]).size:
            self.title = "A new patient"
        return trials, methods

    def answers(self, predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers:
        scores, target = predictor.scores(queries), cast(Number, predictor.target)
        return Answers(
            _OUTPUTS, np.c_[target.answer(predictor, scores), target.intervals(predictor, scores, _COVERAGE)]
        )

    def baselines(self, first: Predictor, support: Cohort, queries: Cohort) -> Named:
        mean = support.column("label").astype(float).mean()
        yield baselines.MEAN, Answers(_OUTPUTS, np.full((len(queries), 1), mean))
        if first.learner.known:
            unadapted = adapt(support.take([]), first.learner).predict(queries)
            yield baselines.UNADAPTED, Answers(_OUTPUTS, unadapted[:, None])

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        model = estimators.fitted(estimator, examples, support.column("label").to_numpy(float))
        return Answers(_OUTPUTS, model.predict(queries).reshape(-1, 1))

    def measure(self, answers: Answers, labels: np.ndarray) -> dict[str, list[Floats]]:
        truth, (guess, *bounds) = labels.astype(float)[:, None], answers.values.T[:, :, None]
        found = {ERROR: [np.abs(guess - truth)]}
        if bounds:
            low, high = bounds
            found |= {COVERED: [1.0 * ((low <= truth) & (truth <= high))], WIDTH: [high - low]}
        return found
