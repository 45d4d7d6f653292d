"""Intervals that resample patients.

More episodes over the same patients add no evidence, so the variation between episodes says little. What counts is how
much a figure would move with each patient left out, as a query and as an example alike. That is the jackknife, taken
here to first order from the episodes already drawn (Efron, 2014; Wager et al., 2014).
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, stats

from metamed.analysis.accuracy import wilson
from metamed.evaluation.report.metrics import NPV, PPV
from metamed.evaluation.trials import Trial
from tasksets.inputs.base import Rows

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Interval = Floats  # A figure, and the low and high ends of its 95% interval.


class Statistic(NamedTuple):
    """A figure, with what its interval needs.

    Attributes:
        seeds: Its value for each seed of the method.
        pulls: How far each query pulls the mean of those from its expected value.
        counted: Marks the queries that take part.
        sides: 2 for an AUROC. The cases and the others each hold the whole of it, so a query pulls it twice as far.
    """

    seeds: Floats
    pulls: Floats
    counted: Mask
    sides: int = 1


def weighted_mean(values: Any, weights: Floats, strata: Rows) -> Statistic:
    """The mean of `values [seeds, queries]`. The number of queries in each stratum, such as a class, was fixed."""
    weights, typical = weights / weights.sum(), np.mean(values, axis=0)
    expected = np.bincount(strata, weights * typical) / np.bincount(strata, weights).clip(1e-300)
    return Statistic(values @ weights, weights * (typical - expected[strata]), weights > 0)


class Jackknife:
    """The intervals of figures over some trials. A patient here is a unit of the cohort: see `Cohort.units`.

    Args:
        units: Of the cohort's rows.
        strata: Numbers the cohort's rows by what episodes draw fixed numbers of, such as classes.

    Attributes:
        rows: The queries of all the trials in turn, as rows of the cohort.
        episodes, patients: The trial and the patient of each of those.
    """

    def __init__(self, trials: list[Trial], units: Rows, strata: Rows) -> None:
        self.rows, self.episodes = _flattened([trial.query for trial in trials])
        self.patients, self._shape = units[self.rows], (units.max() + 1, len(trials))
        # Where a patient is the task, their whole influence shows in their queries.
        examples, episodes = _flattened([np.setdiff1d(units[trial.support], units[trial.query]) for trial in trials])
        self._examples = self._by_episode(np.ones(len(examples)), examples, episodes)
        # Episodes draw without replacement, which hides a part of each patient's influence.
        stratum = pd.Series(strata).groupby(units).first().factorize()[0]
        sizes = np.bincount(stratum[np.union1d(self.patients, examples)], minlength=len(stratum)).clip(1)
        counts = self._by_episode(np.ones(len(examples)), stratum[examples], episodes)
        drawn = counts.sum(axis=1) / counts.sign().sum(axis=1).clip(1)
        self._inflation = (sizes / (sizes - drawn).clip(1) * np.sqrt(sizes / (sizes - 1).clip(1)))[stratum]

    def percentage(self, statistic: Statistic) -> Interval:
        """A proportion in percent, with Wilson's interval for the number of patients that its variance is worth."""
        value, patients = statistic.seeds.mean().clip(0, 1), self.count(statistic.counted)
        if patients < 2:
            return 100 * np.array([value, 0, 1])
        variance, quantile = self._uncertainty(statistic, statistic.seeds)
        worth = value * (1 - value) / variance if variance > 1e-18 and 1e-9 < value < 1 - 1e-9 else patients
        low, high = wilson(value, worth, quantile)
        # However alike these patients were, so few can miss a minority of this size that always goes the other way.
        unseen = 1 - 0.05 ** (1 / patients)
        return 100 * np.clip([value, min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)], 0, 1)

    def amount(self, statistic: Statistic, least: float = 0.0) -> Interval:
        """A figure that is no proportion, such as an error. It cannot be under `least`."""
        return self._symmetric(statistic, statistic.seeds).clip(least)

    def difference(self, first: Statistic, second: Statistic) -> Interval:
        """The difference between two methods on the same episodes."""
        everyone = np.ones_like(first.counted)
        gap = Statistic(first.seeds - second.seeds.mean(), first.pulls - second.pulls, everyone, first.sides)
        return self._symmetric(gap, first.seeds, second.seeds)

    def count(self, queries: Mask) -> int:
        """The number of patients among these queries."""
        return len(np.unique(self.patients[queries]))

    def _symmetric(self, statistic: Statistic, *methods: Floats) -> Interval:
        variance, quantile = self._uncertainty(statistic, *methods)
        return statistic.seeds.mean() + quantile * variance**0.5 * np.array([0, -1, 1])

    def _uncertainty(self, statistic: Statistic, *methods: Floats) -> tuple[float, float]:
        """The variance over patients and over each method's seeds, and its Student's quantile (Welch, 1947)."""
        parts = [(self._variance(statistic), max(1, self.count(statistic.counted) - 1))]
        parts += [(seeds.var(ddof=1) / len(seeds), len(seeds) - 1) for seeds in methods if len(seeds) > 1]
        variances, freedoms = np.transpose(parts)
        total = variances.sum()
        freedom = total**2 / (variances**2 / freedoms).sum() if total > 1e-18 else freedoms[0]
        return total, stats.t.ppf(0.975, freedom)

    def _variance(self, statistic: Statistic) -> float:
        """The figure's variance over cohorts of other patients."""
        as_query = self._by_episode(statistic.sides * statistic.pulls, self.patients, self.episodes)
        of_episodes = np.bincount(self.episodes, statistic.pulls)
        # Pairs of episodes that share a patient. An episode paired with itself is chance, and counts once.
        shared = [
            self._inflation**2 @ (pulls.sum(axis=1) ** 2 - (pulls * pulls).sum(axis=1))
            for pulls in (as_query, as_query + self._examples * of_episodes)
        ]
        return np.maximum(max(0, *shared) + np.sum(of_episodes**2), self._inflation**2 @ as_query.sum(axis=1) ** 2)

    def _by_episode(self, values: Floats, owners: Rows, episodes: Rows) -> sparse.csr_array:
        """The sums of the values, with a row for each patient or stratum, and a column for each episode."""
        return sparse.csr_array((values, (owners, episodes)), self._shape)


def _flattened(by_episode: list[Rows]) -> tuple[Rows, Rows]:
    """The entries of all the episodes in turn, and the episode of each."""
    return np.concatenate(by_episode), np.arange(len(by_episode)).repeat(list(map(len, by_episode)))


def predictive_values(sensitivity: Interval, specificity: Interval, prevalence: float) -> dict[str, Interval]:
    """The positive and negative predictive values in percent, by Bayes's rule.

    They rise with both rates, so the rates' bounds give their bounds, which are a little wide.
    """
    found, passed = sensitivity * prevalence, specificity * (1 - prevalence)
    missed, alarms = (100 - sensitivity) * prevalence, (100 - specificity) * (1 - prevalence)
    return {PPV: 100 * found / (found + alarms).clip(1e-12), NPV: 100 * passed / (passed + missed).clip(1e-12)}


def placements(values: Floats, own: Mask) -> Floats:
    """Each sample's part in each column's AUROC, `[n, columns]`, where `own` marks the cases (DeLong et al., 1988).

    It is the proportion of the other side that the sample is rightly ranked against. NaN where a side is empty.
    """
    parts = np.full(values.shape, np.nan)
    for part, scores, cases in zip(parts.T, values.T, own.T, strict=True):
        if cases.any() and not cases.all():
            part[cases] = _proportion_below(scores[cases], scores[~cases])
            part[~cases] = 1 - _proportion_below(scores[~cases], scores[cases])
    return parts


def _proportion_below(values: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(others))
