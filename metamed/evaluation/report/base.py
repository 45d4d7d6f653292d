"""What the figures of every type of label have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metamed.evaluation.report.intervals import Jackknife
from metamed.evaluation.report.metrics import ACCURACY, Row
from metamed.evaluation.report.subgroups import subgroups
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

Found = Iterator[tuple[str, str, Any]]  # Each a metric, what it is of, and an `Interval` or a count.


@dataclass
class Breakdowns:
    """What to compute beside the usual figures.

    Attributes:
        baselines: The methods that the others are compared with.
        by: Columns by whose values the results are broken down.
        known: With `keep_known`, the classes from training.
        prevalence: The proportions of classes at which to give specificity, predictive values and calibration.
    """

    baselines: Sequence[str] = ()
    by: Sequence[str] = ()
    known: Sequence[str] = ()
    prevalence: dict[str, float] = field(default_factory=dict)


class Figures(Jackknife, ABC):
    """The figures of trials that are averaged together.

    Attributes:
        answers: By method, for each seed, its answers to each trial.
        groups: Each the name of a breakdown, such as "by sex", one of its groups, and a mask over the queries.
        lead: The metric that each episode is given in.
        factor: From that metric's `Statistic` to its units: 100 for percentages.
        best: "max" or "min", whichever is its best value.
        compared: By the name of a gain, each method's figure that it is measured in, or None if it has none.
    """

    lead, factor, best = ACCURACY, 100, "max"
    compared: dict[str, dict[str, Any]]

    def __init__(self, cohort: Cohort, trials: list[Trial], breakdowns: Breakdowns, strata: Rows) -> None:
        super().__init__(trials, cohort.units, strata)
        self.cohort, self.trials, self.breakdowns = cohort, trials, breakdowns
        self.answers = {
            name: list(zip(*(trial.answers[name] for trial in trials), strict=True)) for name in trials[0].answers
        }
        self.groups = [group for column in breakdowns.by for group in subgroups(cohort, column, self.rows)]

    @abstractmethod
    def of(self, name: str) -> Found:
        """A method's own figures."""

    @abstractmethod
    def by_episode(self, name: str) -> list[Any]:
        """For each of a method's seeds, the `lead` metric in each trial, or NaN where the trial has none."""

    def table(self, name: str, *further: tuple[str, str, Any]) -> list[Row]:
        """A row for each of a method's figures and gains. A `further` figure replaces one of the same name."""
        rows = {}
        for metric, of, figure in (*self.of(name), *self._gains(name), *further):
            value, low, high = np.full(3, figure, float).tolist()
            rows[metric, of] = {"metric": metric, "of": of, "value": value, "low": low, "high": high}
        return list(rows.values())

    def episode_rows(self, name: str, shots: int | str) -> Iterator[Row]:
        """A row for each of a method's seeds and each trial."""
        for seed, values in enumerate(self.by_episode(name)):
            for trial, value in zip(self.trials, values, strict=True):
                if not np.isnan(value):
                    row = {"learner": name, "seed": seed, "shots": shots, "task": trial.task, "episode": trial.number}
                    yield row | {self.lead: self.factor * float(value)}

    def _gains(self, name: str) -> Found:
        """A learner's paired gains over the baselines, and over the learners before it."""
        methods, baselines = list(self.answers), self.breakdowns.baselines
        rivals = () if name in baselines else [*baselines, *methods[: methods.index(name)]]
        limit = 100 if self.factor == 100 else np.inf
        for metric, figures in self.compared.items():
            for rival in rivals:
                if figures[name] and figures[rival]:
                    pair = figures[name], figures[rival]
                    gain = self.difference(*pair if self.best == "max" else reversed(pair))
                    yield metric, rival, (self.factor * gain).clip(-limit, limit)
