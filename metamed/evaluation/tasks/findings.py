"""Testing on findings."""

from typing import Any

import numpy as np

from metamed.adaptation.predictors import FindingPredictor
from metamed.evaluation import estimators
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.report.intervals import placements
from metamed.evaluation.report.measures import Parts
from metamed.evaluation.report.metrics import ACCURACY, AUROC, SENSITIVITY, SPECIFICITY, Wording
from metamed.evaluation.tasks.base import Named, Task, decided
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort
from tasksets.labels.findings import label_of, multi_hot


class FindingsTask(Task):
    """An answer has a probability for each finding that some examples have and others lack."""

    title = "Findings"
    options = ("threshold",)
    wording = Wording(
        [AUROC, ACCURACY],
        [AUROC, SENSITIVITY, SPECIFICITY],
        "finding",
        "Percent",
        "AUROC is how often a case of a finding scores higher for it than another case does; 50 is chance. Balanced "
        "accuracy is the mean of sensitivity and specificity. Findings count equally.",
    )

    def support_of(self, trial: Trial) -> Cohort:
        support = super().support_of(trial)
        findings, y = _learnable(support)
        return support.with_column("label", [label_of(np.compress(row, findings)) for row in y])

    def answers(self, predictor: FindingPredictor, queries: Cohort, trial: Trial) -> Answers:
        # An episode measures the findings of its examples, and not those that the learner knows besides.
        findings = list(self.support_of(trial).classes) or predictor.classes
        every = decided(predictor, predictor.scores(queries), self.request.threshold)
        return Answers(findings, every.aligned(every.values, findings), called=every.aligned(every.decisions, findings))

    def baselines(self, inputs: TrialInputs) -> Named:
        yield from inputs.logistic_regressions(self.estimated)

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        findings, y = _learnable(support)
        each = [estimators.classified(estimator, examples, column, queries) for column in y.T]
        values = np.stack([one.values[:, 1] for one in each], axis=1)
        return Answers(findings, values, called=np.stack([one.decisions[:, 1] for one in each], axis=1))

    def measure(self, answers: Answers, labels: np.ndarray) -> Parts:
        cases = multi_hot(labels, answers.classes) > 0
        ranks, right = (
            [np.where(side, values, np.nan) for side in (cases, ~cases)]
            for values in (placements(answers.values, cases), answers.decisions == cases)
        )
        return {AUROC: ranks, ACCURACY: right, SENSITIVITY: right[:1], SPECIFICITY: right[1:]}


def _learnable(support: Cohort) -> tuple[list[str], np.ndarray]:
    """The findings that some examples have and others lack, and `[examples, findings]`, which marks them."""
    y = multi_hot(support.column("label"), support.classes)
    varies = ~y.all(axis=0)
    return np.compress(varies, support.classes).tolist(), y[:, varies]
