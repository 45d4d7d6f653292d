"""From trials on classes to a report's figures."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamed.evaluation.report.base import Breakdowns, Figures
from metamed.evaluation.report.intervals import Floats, Statistic, placements, predictive_values, uses_in
from metamed.evaluation.report.metrics import ACCURACY, AUROC, AUROC_GAIN, GAIN, SENSITIVITY, SPECIFICITY, Row
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort

MOST_CLASSES = 200  # With more, as in a benchmark of characters, figures by class are left out.


class ClassFigures(Figures):
    """The figures of trials whose queries have one class each.

    Attributes:
        weights: Of the queries. Tasks weigh equally, then a task's episodes, then an episode's classes.
        mixed: Those weights, with the classes in the proportions of `breakdowns.prevalence`.
    """

    def __init__(self, cohort: Cohort, trials: list[Trial], breakdowns: Breakdowns) -> None:
        super().__init__(cohort, trials, breakdowns)
        self.labels = cohort.column("label").to_numpy(str)
        self.truth, self.classes = self.labels[self.rows], sorted(set(self.labels[self.rows].tolist()))
        self.codes = np.searchsorted(self.classes, self.truth)  # Comparing numbers is much quicker than text.
        tasks, row_tasks = pd.factorize(np.array([trial.task for trial in trials]))[0], np.zeros(len(cohort), np.intp)
        for task, trial in zip(tasks, trials, strict=True):
            row_tasks[trial.support] = row_tasks[trial.query] = task
        self.strata = _numbered(tasks[self.episodes], self.codes)
        self.uses = uses_in(cohort, trials, _numbered(row_tasks, self.labels))
        cells = _numbered(self.episodes, self.codes)
        ways = pd.Series(cells).groupby(self.episodes).transform("nunique").to_numpy()
        self.weights = 1 / (np.bincount(cells)[cells] * ways * np.bincount(tasks)[tasks[self.episodes]])
        given = breakdowns.prevalence
        left = max(1 - sum(given.values()), 1e-9) / max(1, len(set(self.classes) - set(given)))
        self.mixed = self.weights * np.array([given.get(label, left) for label in self.classes])[self.codes]
        self.shown = self.classes if len(self.classes) <= MOST_CLASSES else []
        self.guesses = cache(self._guesses)

    def table(self) -> Iterator[Row]:
        everyone, accuracies, aurocs = np.ones(len(self.rows), bool), {}, {}
        for name in self.seeds:
            accuracies[name] = self._by_seed(name, self._accuracy, self.weights)
            yield self.uses.percentage(accuracies[name], everyone).row(name, ACCURACY)
            if len(self.classes) > 1:
                aurocs[name] = self._by_seed(name, self._auroc)
                yield self.uses.percentage(aurocs[name], everyone).row(name, AUROC)
            yield from self._by_class(name)
            yield from self._by_group(name)
        yield from self.gains(GAIN, accuracies, 100)
        yield from self.gains(AUROC_GAIN, aurocs, 100)

    def _by_class(self, name: str) -> Iterator[Row]:
        for code, label in enumerate(self.shown):
            own = self.codes == code
            others = ~own & np.isin(self.episodes, self.episodes[own])
            hits = self.uses.percentage(self._by_seed(name, self._accuracy, self.weights * own), own)
            rates = {SENSITIVITY: hits}
            if others.any():
                # Who the other cases are decides how many false alarms there are, so they weigh by their prevalence.
                passed = self._by_seed(name, self._not_called, label, self.mixed * others)
                rates[SPECIFICITY] = passes = self.uses.percentage(passed, others)
                if label in self.breakdowns.prevalence:
                    rates |= predictive_values(hits, passes, self.breakdowns.prevalence[label])
            yield from (interval.row(name, metric, label) for metric, interval in rates.items())

    def _by_group(self, name: str) -> Iterator[Row]:
        for breakdown, groups in self.groups.items():
            for group, mask in groups.items():
                # The classes that occur in the group weigh equally, however few of one it has.
                weights = self.weights * mask / np.bincount(self.strata, self.weights * mask).clip(1e-300)[self.strata]
                accuracy = self.uses.percentage(self._by_seed(name, self._accuracy, weights), mask)
                yield accuracy.row(name, f"{ACCURACY} {breakdown}", group)
        if self.breakdowns.known:
            known = np.isin(self.truth, self.breakdowns.known)
            old, new = (self._by_seed(name, self._accuracy, self.weights * mask) for mask in (known, ~known))
            yield self.uses.percentage(old, known).row(name, "known classes")
            yield self.uses.percentage(new, ~known).row(name, "new classes")
            yield self.uses.percentage(list(map(_harmonic_mean, old, new)), ~known).row(name, "harmonic mean")

    def by_episode(self, name: str, seed: int) -> pd.DataFrame:
        right = np.bincount(self.episodes, self.weights * (self.guesses(name, seed) == self.truth))
        return pd.DataFrame({ACCURACY: 100 * right / np.bincount(self.episodes, self.weights)})

    def diagnostics(self, name: str) -> dict[str, list[Row]]:
        return {"confusion": [{"percent": self._confusion(name)}], "reliability": [{"bins": self._reliability(name)}]}

    def _confusion(self, name: str) -> dict[str, dict[str, float]]:
        """For each true class, the percentage of its queries that were given to each class."""
        guesses = np.concatenate(self._by_seed(name, self.guesses))
        truth, weights = (np.resize(each, len(guesses)) for each in (self.truth, self.weights))
        totals = pd.Series(weights).groupby([truth, guesses]).sum()
        return {label: (100 * totals[label] / totals[label].sum()).to_dict() for label in self.shown}

    def _reliability(self, name: str) -> list[Row]:
        """How often the likeliest class is the right one, by the probability that it got."""
        parts = []
        for episode, trial in enumerate(self.trials):
            for answers in (each for each in trial.answers[name] if each.calibrated):
                right = np.array(answers.classes)[answers.values.argmax(axis=1)] == self.labels[trial.query]
                parts.append([answers.values.max(axis=1), right, self.mixed[self.episodes == episode]])
        return reliability_bins(*np.hstack(parts)) if parts else []

    def _by_seed(self, name: str, figure: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [figure(name, seed, *arguments) for seed in self.seeds[name]]

    def _guesses(self, name: str, seed: int) -> NDArray[np.str_]:
        """The class that each query was called."""
        guesses = []
        for answers in (trial.answers[name][seed] for trial in self.trials):
            called = answers.decisions
            guesses.append(np.where(called.any(axis=1), np.array(answers.classes)[called.argmax(axis=1)], "(none)"))
        return np.concatenate(guesses)

    def _accuracy(self, name: str, seed: int, weights: Floats) -> Statistic:
        return self.uses.mean(self.guesses(name, seed) == self.truth, weights, self.strata)

    def _not_called(self, name: str, seed: int, label: str, weights: Floats) -> Statistic:
        return self.uses.mean(self.guesses(name, seed) != label, weights, self.strata)

    def _auroc(self, name: str, seed: int) -> Statistic:
        """The AUROC of each class against the rest of its episode, averaged."""
        episode_weights, parts = np.bincount(self.episodes, self.weights) / self.weights.sum(), []
        for trial, weight in zip(self.trials, episode_weights, strict=True):
            answers, truth = trial.answers[name][seed], self.labels[trial.query]
            labels = np.unique(truth)
            own = truth[:, None] == labels
            ranks = placements(answers.aligned(answers.values, labels.tolist()), own)
            sides = np.where(own, own.sum(axis=0), (~own).sum(axis=0))
            parts.append((np.searchsorted(self.classes, labels), ranks, weight / len(labels) / sides))
        sums, weights = np.zeros((2, len(self.classes)))
        for codes, ranks, weight in parts:
            sums[codes] += (ranks * weight).sum(axis=0)
            weights[codes] += weight.sum(axis=0)
        pulls: Floats = np.concatenate([((ranks - sums[c] / weights[c]) * w).sum(axis=1) for c, ranks, w in parts])
        # Both sides of each comparison carry it, so it has been counted twice.
        return Statistic(sums.sum() / 2, pulls, np.bincount(self.episodes, pulls) / 2)


def reliability_bins(stated: Floats, right: np.ndarray, weights: Floats) -> list[Row]:
    """For up to ten bins of equal size, the mean probability `stated` and how many were `right`, in percent."""
    bins = np.array_split(np.argsort(stated, kind="stable"), np.clip(len(stated) // 20, 1, 10))
    means = (100 * np.average([stated[rows], right[rows]], axis=1, weights=weights[rows]) for rows in bins)
    return [{"stated": claimed, "right": found} for claimed, found in means]


def _numbered(*columns: np.ndarray) -> NDArray[np.intp]:
    """A number for each row, shared by the rows that agree in all the columns."""
    return pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns)))).ngroup().to_numpy()


def _harmonic_mean(first: Statistic, second: Statistic) -> Statistic:
    a, b, total = first.value, second.value, max(first.value + second.value, 1e-12)
    return Statistic.combined([first, second], [2 * b**2 / total**2, 2 * a**2 / total**2], 2 * a * b / total)
