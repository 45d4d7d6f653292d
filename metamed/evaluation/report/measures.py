"""From trials on numbers, findings or masks to a report's figures."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metamed.evaluation.report.intervals import Floats, Statistic, design_of
from metamed.evaluation.report.metrics import ACCURACY, AUROC, COVERED, DICE, ERROR, GAIN, Row, Wording
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort

_SHARES = (ACCURACY, AUROC, COVERED, DICE, "sensitivity", "specificity")


class _Values(NamedTuple):
    """What each query adds to a metric for each output, `[queries, outputs]`; NaN where it has no part.

    A metric with several `parts` is their mean. Cases and non-cases each hold the whole of an AUROC.
    """

    parts: list[Floats]
    each_is_whole: bool = False


class Measures:
    """The figures of trials that have the same shots. Episodes weigh equally, and then findings or organs."""

    def __init__(
        self,
        cohort: Cohort,
        trials: list[Trial],
        baselines: Sequence[str],
        wording: Wording,
        measure: Callable[[Answers, np.ndarray], dict[str, list[Floats]]],
    ) -> None:
        self.cohort, self.trials, self.baselines = cohort, trials, baselines
        self.wording, self.measure = wording, measure
        self.design, self.lead = design_of(cohort, trials), wording.main[0]
        self.outputs = sorted(
            {name for trial in trials for seeds in trial.answers.values() for name in seeds[0].classes}
        )
        self.values = {
            name: [self._values(name, seed) for seed in range(len(seeds))] for name, seeds in trials[0].answers.items()
        }

    def table(self) -> Iterator[Row]:
        leading = {}
        for name, seeds in self.values.items():
            for metric in seeds[0]:
                by_seed = [self._by_output(each[metric]) for each in seeds]
                if not all(by_seed):
                    continue
                means = [Statistic.mean_of(list(each.values())) for each in by_seed]
                if metric in self.wording.main:
                    yield self._row(name, metric, "", means, seeds[0][metric].parts)
                if metric in self.wording.by_class:
                    for place in sorted(set.intersection(*map(set, by_seed))):
                        parts = [part[:, [place]] for part in seeds[0][metric].parts]
                        yield self._row(name, metric, self.outputs[place], [each[place] for each in by_seed], parts)
                if metric == self.lead:
                    leading[name] = means
        order = sorted(leading, key=lambda name: name not in self.baselines)
        for place, name in enumerate(order):
            for other in order[:place] if name not in self.baselines else ():
                pair = (leading[other], leading[name]) if self.lead == ERROR else (leading[name], leading[other])
                yield self.design.difference(*pair).row(name, self.trials[0].shots, GAIN, other, self.lead != ERROR)

    def episode_rows(self) -> Iterator[pd.DataFrame]:
        numbers = np.array([trial.number for trial in self.trials])
        for name, seeds in self.values.items():
            for seed, values in enumerate(seeds):
                parts = [pd.DataFrame(part).groupby(self.design.episodes).mean() for part in values[self.lead].parts]
                figure = pd.concat(parts, axis=1).mean(axis=1).dropna() * (1 if self.lead == ERROR else 100)
                where = {"learner": name, "seed": seed, "shots": self.trials[0].shots, "episode": numbers[figure.index]}
                yield pd.DataFrame(where | {self.lead: figure})

    def diagnostics(self, name: str) -> dict[str, dict[str, Any]]:
        """Confusion and reliability need one class a row."""
        return {}

    def _row(self, name: str, metric: str, of: str, seeds: list[Statistic], parts: list[Floats]) -> Row:
        counted = np.any([~np.isnan(part).all(axis=1) for part in parts], axis=0)
        interval = self.design.share(seeds, counted) if metric in _SHARES else self.design.amount(seeds, counted)
        return interval.row(name, self.trials[0].shots, metric, of, metric in _SHARES)

    def _by_output(self, values: _Values) -> dict[int, Statistic]:
        found, episodes = {}, self.design.episodes
        for place in range(len(self.outputs)):
            columns = [part[:, place] for part in values.parts]
            if all((~np.isnan(column)).any() and not np.isinf(column).any() for column in columns):
                parts = []
                for column in columns:
                    weights = ~np.isnan(column) / np.bincount(episodes, ~np.isnan(column)).clip(1)[episodes]
                    parts.append(self.design.mean(np.nan_to_num(column), weights, np.zeros_like(episodes)))
                mean = Statistic.mean_of(parts)
                found[place] = Statistic(
                    mean.value, mean.by_query * (len(parts) if values.each_is_whole else 1), mean.by_episode
                )
        return found

    def _values(self, name: str, seed: int) -> dict[str, _Values]:
        labels = self.cohort.column("label").to_numpy()
        each = [self._of_trial(trial.answers[name][seed], labels[trial.query]) for trial in self.trials]
        return {
            metric: _Values(
                [np.concatenate(part) for part in zip(*(one[metric] for one in each), strict=True)], metric == AUROC
            )
            for metric in each[0]
        }

    def _of_trial(self, answers: Answers, labels: np.ndarray) -> dict[str, list[Floats]]:
        places = pd.Index(answers.classes).get_indexer(self.outputs)
        return {
            metric: [np.where(places >= 0, part[:, places], np.nan) for part in parts]
            for metric, parts in self.measure(answers, labels).items()
        }
