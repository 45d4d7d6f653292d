"""From trials on numbers, findings or masks to a report's figures."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from metamed.evaluation.report import metrics
from metamed.evaluation.report.base import Breakdowns, Figures
from metamed.evaluation.report.intervals import Floats, Interval, Statistic, uses_in
from metamed.evaluation.report.metrics import ACCURACY, AUROC, GAIN, SENSITIVITY, SPECIFICITY, Row, Wording
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort

_PROPORTIONS = (ACCURACY, AUROC, SENSITIVITY, SPECIFICITY, metrics.COVERED, metrics.DICE)
# By metric, what each query adds to it for each output, `[queries, outputs]`, and NaN where the query has no part.
# A metric with several such parts, such as one for the cases and one for the others, is their mean.
Parts = dict[str, list[Floats]]


class Measures(Figures):
    """The figures that are means over queries. Episodes weigh equally, and then findings or organs.

    Args:
        measure: Gives the `Parts` of one trial, from the answers and the queries' labels.
    """

    def __init__(
        self,
        cohort: Cohort,
        trials: list[Trial],
        breakdowns: Breakdowns,
        wording: Wording,
        measure: Callable[[Answers, np.ndarray], Parts],
    ) -> None:
        super().__init__(cohort, trials, breakdowns)
        self.wording, self.measure, self.uses = wording, measure, uses_in(cohort, trials)
        self.lead = wording.main[0]
        self.factor = 100 if self.lead in _PROPORTIONS else 1
        self.outputs = sorted({name for trial in trials for each in trial.answers.values() for name in each[0].classes})
        self.parts = {name: [self._parts(name, seed) for seed in seeds] for name, seeds in self.seeds.items()}

    def table(self) -> Iterator[Row]:
        leading, everyone = {}, np.ones(len(self.rows), bool)
        for name, seeds in self.parts.items():
            for metric in seeds[0]:
                by_output = self._by_output(name, metric, everyone)
                if by_output and metric == self.lead:
                    leading[name] = _over_outputs(by_output)
                if by_output and metric in self.wording.main:
                    yield self._interval(metric, _over_outputs(by_output), seeds[0][metric]).row(name, metric)
                for place, figures in by_output.items() if metric in self.wording.by_class else ():
                    parts = [part[:, [place]] for part in seeds[0][metric]]
                    yield self._interval(metric, figures, parts).row(name, metric, self.outputs[place])
            yield from self._by_group(name)
        yield from self.gains(GAIN, leading, self.factor if self.wording.best == "max" else -self.factor)

    def _by_group(self, name: str) -> Iterator[Row]:
        metric = ACCURACY if self.lead == AUROC else self.lead  # A query's part in an AUROC rests on the other groups.
        for breakdown, groups in self.groups.items():
            for group, mask in groups.items():
                if by_output := self._by_output(name, metric, mask):
                    parts = [np.where(mask[:, None], part, np.nan) for part in self.parts[name][0][metric]]
                    interval = self._interval(metric, _over_outputs(by_output), parts)
                    yield interval.row(name, f"{metric} {breakdown}", group)

    def by_episode(self, name: str, seed: int) -> pd.DataFrame:
        means = [pd.DataFrame(part).groupby(self.episodes).mean() for part in self.parts[name][seed][self.lead]]
        return (self.factor * pd.concat(means, axis=1).mean(axis=1).dropna()).to_frame(self.lead)

    def _interval(self, metric: str, seeds: list[Statistic], parts: list[Floats]) -> Interval:
        counted: Any = ~np.isnan(parts).all(axis=(0, 2))
        return self.uses.percentage(seeds, counted) if metric in _PROPORTIONS else self.uses.amount(seeds, counted)

    def _by_output(self, name: str, metric: str, group: np.ndarray) -> dict[int, list[Statistic]]:
        """Each seed's figure among the queries of `group`, by the index of each output that has one."""
        values: Any = np.where(group[:, None], [each[metric] for each in self.parts[name]], np.nan)
        measured: Any = np.all(np.isfinite(values).any(axis=2), axis=(0, 1)) & ~np.isinf(values).any(axis=(0, 1, 2))
        return {
            int(place): [self._mean(metric, parts) for parts in values[..., place]]
            for place in np.flatnonzero(measured)
        }

    def _mean(self, metric: str, parts: Floats) -> Statistic:
        """The figure of one output, from its `parts [parts, queries]`."""
        means = []
        for values, counted in zip(np.nan_to_num(parts), ~np.isnan(parts), strict=True):
            weights = counted / np.bincount(self.episodes, counted).clip(1)[self.episodes]
            means.append(self.uses.mean(values, weights, np.zeros_like(self.episodes)))
        mean = Statistic.mean_of(means)
        # The cases and the others each hold the whole of an AUROC, so a query pulls it twice as far.
        return Statistic(mean.value, 2 * mean.by_query, mean.by_episode) if metric == AUROC else mean

    def _parts(self, name: str, seed: int) -> Parts:
        labels = self.cohort.column("label").to_numpy()
        found: dict[str, list[list[Floats]]] = {}
        for trial in self.trials:
            answers = trial.answers[name][seed]
            for metric, parts in self.measure(answers, labels[trial.query]).items():
                found.setdefault(metric, []).append([answers.aligned(part, self.outputs, np.nan) for part in parts])
        return {metric: list(np.concatenate(trials, axis=1)) for metric, trials in found.items()}


def _over_outputs(by_output: dict[int, list[Statistic]]) -> list[Statistic]:
    """Each seed's mean over the outputs."""
    return [Statistic.mean_of(outputs) for outputs in zip(*by_output.values(), strict=True)]
