"""Testing on findings."""

from typing import Any

import numpy as np

from metamed.adaptation.predictor import Predictor
from metamed.evaluation import baselines, estimators
from metamed.evaluation.report.intervals import Floats, placements
from metamed.evaluation.report.metrics import ACCURACY, AUROC, Wording
from metamed.evaluation.tasks.base import Named, Task
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort
from tasksets.labels.findings import label_of, multi_hot


class FindingsTask(Task):
    """An answer has a probability for each finding that some examples have and others lack."""

    title = "Findings"
    wording = Wording(
        [AUROC, ACCURACY],
        [AUROC, "sensitivity", "specificity"],
        "finding",
        "Percent",
        "Shots are the labelled examples in all. No patient was both an example and a test case. AUROC is how often a "
        "case of a finding scores higher for it than another case does; 50 is chance. Balanced accuracy is the mean of "
        "sensitivity and specificity. Findings count equally.",
    )

    def support_of(self, trial: Trial) -> Cohort:
        """Without the findings that every example has, which cannot be learned."""
        support = super().support_of(trial)
        y = multi_hot(support.column("label"), support.classes)
        return support.with_column("label", [label_of(np.compress(row, support.classes)) for row in y * ~y.all(axis=0)])

    def outputs(self, predictor: Predictor, support: Cohort) -> list[str]:
        return list(support.classes)

    def answers(self, predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers:
        columns = [predictor.classes.index(name) for name in outputs]
        return Answers(outputs, predictor.predict_proba(queries)[:, columns])

    def baselines(self, first: Predictor, support: Cohort, queries: Cohort) -> Named:
        examples, asked = (baselines.plain_features(first.learner, side) for side in (support, queries))
        y = multi_hot(support.column("label"), findings := list(support.classes))
        yield baselines.LOGISTIC, baselines.findings_answers(examples, y, findings, asked)

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        y = multi_hot(support.column("label"), findings := list(support.classes))
        each = [estimators.classified(estimator, examples, column, queries).values[:, 1] for column in y.T]
        return Answers(findings, np.stack(each, axis=1))

    def measure(self, answers: Answers, labels: np.ndarray) -> dict[str, list[Floats]]:
        cases = multi_hot(labels, answers.classes) > 0
        ranks, right = (
            [np.where(side, values, np.nan) for side in (cases, ~cases)]
            for values in (placements(answers.values, cases), (answers.values > 0.5) == cases)
        )
        return {AUROC: ranks, ACCURACY: right, "sensitivity": right[:1], "specificity": right[1:]}
