"""Intervals that resample patients.

More episodes over the same patients add no evidence, so the variation between episodes says little. What counts is how
much a figure would move with each patient left out, as a query and as an example alike. That is the jackknife, taken
here to first order from the episodes already drawn (Efron, 2014; Wager et al., 2014).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

from metamed.analysis.accuracy import wilson
from metamed.evaluation.report.metrics import NPV, PPV, Row
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Statistic:
    """A figure, with how far each query and each episode pulls it from its expected value."""

    value: float
    by_query: Floats
    by_episode: Floats

    @staticmethod
    def combined(terms: Sequence["Statistic"], slopes: Sequence[float], value: float | None = None) -> "Statistic":
        """A weighted sum; or, given its `value`, a smooth function of the terms that has these slopes."""
        pairs = list(zip(terms, slopes, strict=True))
        return Statistic(
            sum(slope * term.value for term, slope in pairs) if value is None else value,
            np.sum([slope * term.by_query for term, slope in pairs], axis=0),
            np.sum([slope * term.by_episode for term, slope in pairs], axis=0),
        )

    @staticmethod
    def mean_of(terms: Sequence["Statistic"]) -> "Statistic":
        return Statistic.combined(terms, [1 / len(terms)] * len(terms))


class Interval(NamedTuple):
    """A figure, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, count: float) -> "Interval":
        """A count, which has no interval."""
        return cls(count, count, count)

    def times(self, factor: float) -> "Interval":
        return Interval(*(factor * each for each in self))

    def row(self, learner: str, metric: str, of: str = "") -> Row:
        return {"learner": learner, "metric": metric, "of": of} | dict(zip(self._fields, map(float, self), strict=True))


class PatientUses:
    """Which patient was a query or an example in which episode. Each argument has an entry per such use."""

    def __init__(
        self, query_episodes: Rows, query_units: Rows, support_episodes: Rows, support_units: Rows, unit_classes: Rows
    ) -> None:
        self.episodes, self.units = query_episodes, query_units
        self.shape = len(unit_classes), query_episodes.max() + 1
        uses = np.unique(np.stack([support_units, support_episodes]), axis=1)
        self.examples = sparse.csr_array((np.ones(uses.shape[1]), tuple(uses)), shape=self.shape)
        seen = np.isin(np.arange(len(unit_classes)), np.concatenate([query_units, support_units]))
        sizes = np.bincount(unit_classes, weights=seen).clip(1)
        by_episode = np.unique(np.stack([unit_classes[uses[0]], uses[1]]), axis=1)[0]
        drawn = np.bincount(unit_classes[uses[0]], minlength=len(sizes)) / np.bincount(
            by_episode, minlength=len(sizes)
        ).clip(1)
        # Episodes draw without replacement, which hides this share of each patient's influence.
        self.inflation = (sizes / (sizes - drawn).clip(1) * np.sqrt(sizes / (sizes - 1).clip(1)))[unit_classes]

    def mean(self, values: Floats, weights: Floats, strata: Rows) -> Statistic:
        """A weighted mean over the queries, whose number in each stratum, such as a class, was fixed in advance."""
        weights = weights / weights.sum()
        expected = np.bincount(strata, weights * values) / np.bincount(strata, weights).clip(1e-300)
        pulls = weights * (values - expected[strata])
        return self.statistic(weights @ values, pulls)

    def statistic(self, value: float, pulls: Floats) -> Statistic:
        """A figure that each query pulls so far from its expected value."""
        return Statistic(float(value), pulls, np.bincount(self.episodes, pulls, self.shape[1]).astype(float))

    def variance(self, statistic: Statistic) -> float:
        """The figure's variance over cohorts of other patients."""
        as_query = sparse.csr_array((statistic.by_query, (self.units, self.episodes)), shape=self.shape)
        own = np.square(statistic.by_episode).sum()
        # Pairs of episodes that share a patient. An episode paired with itself is chance, and counts once, in `own`.
        shared = [
            np.square(self.inflation) @ (np.square(pulls.sum(axis=1)) - (pulls * pulls).sum(axis=1))
            for pulls in (as_query, as_query + self.examples * statistic.by_episode)
        ]
        return float(max(max(0, *shared) + own, np.square(self.inflation * as_query.sum(axis=1)).sum()))

    def percentage(self, seeds: Sequence[Statistic], counted: NDArray[np.bool_]) -> Interval:
        """A proportion in percent, with Wilson's interval for the number of patients that its variance is worth.

        `counted` marks the queries that take part.
        """
        mean, patients = Statistic.mean_of(seeds), len(np.unique(self.units[counted]))
        variance, quantile = _pooled(self.variance(mean), patients, [seeds])
        value = float(np.clip(mean.value, 0, 1))
        if patients < 2:
            return Interval(100 * value, 0.0, 100.0)
        worth = value * (1 - value) / variance if variance > 1e-18 and 1e-9 < value < 1 - 1e-9 else patients
        low, high = wilson(value, worth, quantile)
        # However alike these patients were, so few can miss a minority of this size that always goes the other way.
        unseen = 1 - 0.05 ** (1 / patients)
        low, high = min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)
        return Interval(value, max(0.0, low), min(1.0, high)).times(100)

    def amount(self, seeds: Sequence[Statistic], counted: NDArray[np.bool_], least: float = 0.0) -> Interval:
        """The 95% interval of a figure that is no proportion, such as an error. It cannot be under `least`."""
        mean = Statistic.mean_of(seeds)
        variance, quantile = _pooled(self.variance(mean), len(np.unique(self.units[counted])), [seeds])
        half = quantile * variance**0.5
        return Interval(mean.value, max(least, mean.value - half), mean.value + half)

    def difference(self, first: Sequence[Statistic], second: Sequence[Statistic]) -> Interval:
        """The 95% interval of a difference on the same episodes."""
        gap = Statistic.combined([Statistic.mean_of(first), Statistic.mean_of(second)], [1, -1])
        variance, quantile = _pooled(self.variance(gap), len(np.unique(self.units)), [first, second])
        return Interval(gap.value, gap.value - quantile * variance**0.5, gap.value + quantile * variance**0.5)


def uses_in(cohort: Cohort, trials: Sequence[Trial], strata: Rows | None = None) -> PatientUses:
    """The patients' uses in these trials.

    `strata` numbers the cohort's rows by what episodes draw fixed numbers of, such as classes.
    """
    queries = [cohort.units[trial.query] for trial in trials]
    # Where a patient is the task, their whole influence shows in their queries.
    examples = [np.setdiff1d(cohort.units[trial.support], own) for trial, own in zip(trials, queries, strict=True)]
    uses = [
        (np.repeat(np.arange(len(trials)), list(map(len, side))), np.concatenate(side)) for side in (queries, examples)
    ]
    firsts = np.unique(cohort.units, return_index=True)[1]
    return PatientUses(*uses[0], *uses[1], np.zeros_like(firsts) if strata is None else strata[firsts])


def _pooled(variance: float, patients: int, methods: Sequence[Sequence[Statistic]]) -> tuple[float, float]:
    """The variance with that between each method's seeds added, and its Student's quantile (Welch, 1947)."""
    parts = [(variance, max(1, patients - 1))]
    parts += [(np.var([s.value for s in seeds], ddof=1) / len(seeds), len(seeds) - 1) for seeds in methods if seeds[1:]]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / count for part, count in parts) if total > 1e-18 else parts[0][1]
    return float(total), float(stats.t.ppf(0.975, freedom))


def predictive_values(sensitivity: Interval, specificity: Interval, prevalence: float) -> dict[str, Interval]:
    """The positive and negative predictive values in percent, by Bayes's rule.

    They rise with both rates, so the rates' bounds give their bounds, which are a little wide.
    """
    hits, passes = np.array(sensitivity), np.array(specificity)
    true = np.array([hits * prevalence, passes * (1 - prevalence)])
    false = np.array([(100 - passes) * (1 - prevalence), (100 - hits) * prevalence])
    positive, negative = 100 * true / (true + false).clip(1e-12)
    return {PPV: Interval(*positive), NPV: Interval(*negative)}


def placements(values: Floats, own: NDArray[np.bool_]) -> Floats:
    """Each sample's part in each column's AUROC, `[n, columns]`, where `own` marks the cases (DeLong et al., 1988).

    It is the share of the other side that the sample is rightly ranked against. NaN where a side is empty.
    """
    parts = np.full(values.shape, np.nan)
    for column, (scores, cases) in enumerate(zip(values.T, own.T, strict=True)):
        if cases.any() and not cases.all():
            parts[cases, column] = _share_below(scores[cases], scores[~cases])
            parts[~cases, column] = 1 - _share_below(scores[~cases], scores[cases])
    return parts


def _share_below(values: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(others))
