"""From trials on numbers, findings or masks to a report's figures."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pandas as pd

from metamed.evaluation.report.base import Breakdowns, Figures, Found
from metamed.evaluation.report.intervals import Floats, Statistic
from metamed.evaluation.report.metrics import ACCURACY, AUROC, GAIN, PROPORTIONS, Wording
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort

# By metric, what each query adds to it for each output, `[queries, outputs]`, and NaN where the query has no part.
# A metric with several such parts, such as one for the cases and one for the others, is their mean.
Parts = dict[str, list[Floats]]


class Measures(Figures):
    """The figures that are means over queries. Episodes weigh equally, and then findings or organs.

    Args:
        measure: Gives the `Parts` of one trial, from the answers and the queries' labels.

    Attributes:
        values: By method and metric, those of all the trials: `[seeds, queries, outputs, parts]`.
    """

    def __init__(
        self,
        cohort: Cohort,
        trials: list[Trial],
        breakdowns: Breakdowns,
        wording: Wording,
        measure: Callable[[Answers, np.ndarray], Parts],
    ) -> None:
        super().__init__(cohort, trials, breakdowns, np.zeros_like(cohort.rows))
        self.wording, self.lead, self.best = wording, wording.main[0], wording.best
        self.factor = 100 if self.lead in PROPORTIONS else 1
        self.outputs = sorted({name for trial in trials for each in trial.answers.values() for name in each[0].classes})
        self.values, labels = {}, cohort.column("label").to_numpy()
        for name, seeds in self.answers.items():
            found = defaultdict(list)
            for seed in seeds:
                for trial, answers in zip(trials, seed, strict=True):
                    for metric, parts in measure(answers, labels[trial.query]).items():
                        found[metric].append(answers.aligned(np.dstack(parts), self.outputs, np.nan))
            self.values[name] = {metric: np.array(np.split(np.vstack(found[metric]), len(seeds))) for metric in found}
        self.compared = {GAIN: {name: self._mean(self.lead, each[self.lead]) for name, each in self.values.items()}}

    def of(self, name: str) -> Found:
        for metric, values in self.values[name].items():
            if metric in self.wording.main:
                yield from self._figure(metric, values)
            for place, output in enumerate(self.outputs) if metric in self.wording.by_class else ():
                yield from self._figure(metric, values[:, :, [place]], output)
        metric = ACCURACY if self.lead == AUROC else self.lead  # A query's part in an AUROC rests on the other groups.
        for breakdown, group, mask in self.groups:
            values = np.where(mask[:, None, None], self.values[name][metric], np.nan)
            yield from self._figure(metric, values, group, f" {breakdown}")

    def by_episode(self, name: str) -> list[pd.Series]:
        tables = (pd.DataFrame(seed.reshape(len(seed), -1)) for seed in self.values[name][self.lead])
        return [table.groupby(self.episodes).mean().mean(axis=1) for table in tables]

    def _figure(self, metric: str, values: Floats, of: str = "", suffix: str = "") -> Found:
        """The figure of these values, if they have one."""
        if mean := self._mean(metric, values):
            yield metric + suffix, of, self.percentage(mean) if metric in PROPORTIONS else self.amount(mean)

    def _mean(self, metric: str, values: Floats) -> Statistic | None:
        """The mean of `values [seeds, queries, outputs, parts]`, over the outputs whose parts all have finite means."""
        counted = ~np.isnan(values[0]).all(axis=(1, 2))
        largest = np.fmax.reduce(values, axis=1)  # NaN where no query takes part.
        values = values[:, :, np.isfinite(largest).all(axis=(0, 2))]
        if not values.size:
            return None
        present = ~np.isnan(values)
        episode_starts = np.unique(self.episodes, return_index=True)[1]
        present_by_episode = np.add.reduceat(present, episode_starts, axis=1).clip(1)
        weights = present / present_by_episode[:, self.episodes]
        weights /= weights.sum(axis=1, keepdims=True)
        means = np.nansum(weights * values, axis=1, keepdims=True)
        pulls = np.nan_to_num(weights * (values - means)).mean(axis=(0, 2, 3))
        return Statistic(means.mean(axis=(1, 2, 3)), pulls, counted, 2 if metric == AUROC else 1)
