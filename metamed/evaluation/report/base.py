"""What the figures of every type of label have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from metamed.evaluation.report.intervals import Interval, PatientUses, Statistic
from metamed.evaluation.report.metrics import Row
from metamed.evaluation.report.subgroups import subgroups
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort


@dataclass(frozen=True)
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


class Figures(ABC):
    """The figures of trials that are averaged together.

    Attributes:
        rows: The queries of all the trials in turn, as rows of the cohort.
        episodes: The trial of each of those.
        groups: By the name of a breakdown, such as "by sex", each group's mask over the queries.
    """

    uses: PatientUses

    def __init__(self, cohort: Cohort, trials: list[Trial], breakdowns: Breakdowns) -> None:
        self.cohort, self.trials, self.breakdowns = cohort, trials, breakdowns
        self.rows = np.concatenate([trial.query for trial in trials])
        self.episodes = np.repeat(np.arange(len(trials)), [len(trial.query) for trial in trials])
        self.seeds = {name: range(len(seeds)) for name, seeds in trials[0].answers.items()}
        self.groups = {f"by {column}": subgroups(cohort, column, self.rows) for column in breakdowns.by}

    @abstractmethod
    def table(self) -> Iterator[Row]:
        """A row for each figure."""

    @abstractmethod
    def by_episode(self, name: str, seed: int) -> pd.DataFrame:
        """One column, with the method's main figure in each trial that has one."""

    def diagnostics(self, name: str) -> dict[str, list[Row]]:
        """A method's further results, by the field of `Report` that holds them."""
        return {}

    def episode_rows(self) -> Iterator[dict[Any, Any]]:
        """A row for each method, seed and trial."""
        trials = pd.DataFrame(
            [{"shots": each.shots, "task": each.task, "episode": each.number} for each in self.trials]
        )
        for name, seeds in self.seeds.items():
            for seed in seeds:
                rows = trials.join(self.by_episode(name, seed), how="inner").to_dict("records")
                yield from ({"learner": name, "seed": seed} | row for row in rows)

    def gains(self, metric: str, figures: Mapping[str, Sequence[Statistic]], factor: float) -> Iterator[Row]:
        """Each learner's paired gain, times `factor`, over the baselines and the learners before it.

        The factor is 100 for percentages, which can differ by no more than that.
        """
        limit = 100 if abs(factor) == 100 else np.inf
        order = sorted(figures, key=lambda name: name not in self.breakdowns.baselines)
        for place, name in enumerate(order):
            for other in order[:place] if name not in self.breakdowns.baselines else ():
                value, *ends = self.uses.difference(figures[name], figures[other]).times(factor)
                yield Interval(value, *np.clip(sorted(ends), -limit, limit)).row(name, metric, other)
