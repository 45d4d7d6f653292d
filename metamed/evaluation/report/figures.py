"""From trials to a report's figures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from metamed.evaluation.report.intervals import Floats, Interval, Statistic, design_of, placements
from metamed.evaluation.report.metrics import ACCURACY, AUROC, GAIN, Row
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort

_MOST_CLASSES = 200  # With more, as in a benchmark of characters, figures by class are left out.
_FEWEST_IN_A_GROUP = 5  # A value that fewer patients share could name them.
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Breakdowns:
    """What to compute beside the usual figures.

    Attributes:
        baselines: The methods that the others are compared with.
        by: Columns by whose values the accuracy is broken down.
        known: With `keep_known`, the classes from training.
        prevalence: Shares by class at which to give predictive values.
        thresholds: For these classes, the probability from which an input counts as positive.
    """

    baselines: Sequence[str] = ()
    by: Sequence[str] = ()
    known: Sequence[str] = ()
    prevalence: dict[str, float] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)


class Figures:
    """The figures of trials that have the same shots."""

    def __init__(self, cohort: Cohort, trials: list[Trial], breakdowns: Breakdowns) -> None:
        self.cohort, self.trials, self.breakdowns = cohort, trials, breakdowns
        self.rows, examples = (np.concatenate([getattr(t, side) for t in trials]) for side in ("query", "support"))
        self.episodes, of_examples = (
            np.repeat(np.arange(len(trials)), [len(getattr(t, side)) for t in trials]) for side in ("query", "support")
        )
        self.labels = cohort.column("label").to_numpy(str)
        self.truth, self.classes = self.labels[self.rows], sorted(set(self.labels[self.rows].tolist()))
        self.codes = np.searchsorted(self.classes, self.truth)  # Comparing numbers is much quicker than text.
        tasks = pd.factorize(np.array([trial.task for trial in trials]))[0]
        self.tasks = tasks[self.episodes]
        self.strata = _numbered(self.tasks, self.codes)
        row_tasks = np.zeros(len(cohort), np.intp)
        row_tasks[self.rows], row_tasks[examples] = self.tasks, tasks[of_examples]
        self.design = design_of(cohort, trials, _numbered(row_tasks, self.labels))
        # Tasks weigh equally, then a task's episodes, then an episode's classes, then a class's queries.
        cells = _numbered(self.episodes, self.codes)
        ways = pd.Series(cells).groupby(self.episodes).transform("nunique").to_numpy()
        draws = pd.Series(self.episodes).groupby(self.tasks).transform("nunique").to_numpy()
        self.weights = 1 / (np.bincount(cells)[cells] * ways * draws)
        self.methods = {name: len(seeds) for name, seeds in trials[0].answers.items()}
        self.shown = self.classes if len(self.classes) <= _MOST_CLASSES else []
        self.guesses = cache(self._guesses)

    def table(self) -> Iterator[Row]:
        everyone = np.ones(len(self.rows), bool)
        accuracies = {name: self._seeds(name, self._accuracy, everyone) for name in self.methods}
        for name, seeds in accuracies.items():
            yield self._row(name, ACCURACY, "", self.design.share(seeds, everyone))
            if len(self.classes) > 1:
                yield self._row(name, AUROC, "", self.design.share(self._seeds(name, self._auroc), everyone))
            others = [*self.breakdowns.baselines, *(m for m in self.methods if m not in self.breakdowns.baselines)]
            for other in others[: others.index(name)] if name not in self.breakdowns.baselines else ():
                yield self._row(name, GAIN, other, self.design.difference(seeds, accuracies[other]))
            yield from self._by_class(name)
            yield from self._by_group(name)

    def _by_class(self, name: str) -> Iterator[Row]:
        # Who the other cases are decides how many false alarms there are, so they weigh as their prevalence says.
        given = self.breakdowns.prevalence
        left = max(1 - sum(given.values()), 1e-9) / max(1, len(set(self.classes) - set(given)))
        mix = np.array([given.get(label, left) for label in self.classes])[self.codes]
        for code, label in enumerate(self.shown):
            own = self.codes == code
            others = ~own & np.isin(self.episodes, self.episodes[own])
            hits = self.design.share(self._seeds(name, self._called, label, own, True), own)
            yield self._row(name, "sensitivity", label, hits)
            if not others.any():
                continue
            passes = self.design.share(self._seeds(name, self._called, label, others * mix, False), others)
            yield self._row(name, "specificity", label, passes)
            if share := self.breakdowns.prevalence.get(label):
                yield self._row(name, "positive predictive value", label, _predictive(hits, passes, share))
                yield self._row(name, "negative predictive value", label, _predictive(passes, hits, 1 - share))

    def _by_group(self, name: str) -> Iterator[Row]:
        for column in self.breakdowns.by:
            values = self.cohort.column(column).astype("str").fillna("(missing)").to_numpy(str)[self.rows]
            patients = pd.Series(self.design.units).groupby(values).transform("nunique")
            values = np.where(patients < _FEWEST_IN_A_GROUP, "(small groups)", values)
            for value in np.unique(values).tolist():
                seeds = self._seeds(name, self._balanced_within, values == value)
                yield self._row(name, f"{ACCURACY} by {column}", value, self.design.share(seeds, values == value))
        if self.breakdowns.known:
            known = np.isin(self.truth, self.breakdowns.known)
            old, new = (self._seeds(name, self._accuracy, mask) for mask in (known, ~known))
            both = [_harmonic_mean(*pair) for pair in zip(old, new, strict=True)]
            for metric, seeds, mask in [
                ("known classes", old, known),
                ("new classes", new, ~known),
                ("harmonic mean", both, ~known),
            ]:
                yield self._row(name, metric, "", self.design.share(seeds, mask))

    def episode_rows(self) -> Iterator[pd.DataFrame]:
        for name, count in self.methods.items():
            for seed in range(count):
                right = self.guesses(name, seed) == self.truth
                accuracy = (
                    100 * np.bincount(self.episodes, self.weights * right) / np.bincount(self.episodes, self.weights)
                )
                where = {"shots": self.trials[0].shots, "task": [trial.task for trial in self.trials]}
                yield pd.DataFrame(
                    {
                        "learner": name,
                        "seed": seed,
                        **where,
                        "episode": [trial.number for trial in self.trials],
                        ACCURACY: accuracy,
                    }
                )

    def diagnostics(self, name: str) -> dict[str, dict[str, Any]]:
        return {"confusion": {"percent": self._confusion(name)}, "reliability": {"bins": self._reliability(name)}}

    def _confusion(self, name: str) -> dict[str, dict[str, float]]:
        """For each true class, the percentage of its queries that were given to each class."""
        guesses = np.concatenate([self.guesses(name, seed) for seed in range(self.methods[name])])
        truth, weights = (np.tile(each, self.methods[name]) for each in (self.truth, self.weights))
        totals = pd.Series(weights).groupby([truth, guesses]).sum()
        return {label: (100 * totals[label] / totals[label].sum()).to_dict() for label in self.shown}

    def _reliability(self, name: str, bins: int = 10) -> list[dict[str, float]]:
        """From the least to the most confident answers: the probability that was stated, and the share right."""
        stated, right, weights = [], [], []
        for episode, trial in enumerate(self.trials):
            for answers in (each for each in trial.answers[name] if each.calibrated):
                stated.append(answers.values.max(axis=1))
                right.append(np.array(answers.classes)[answers.values.argmax(axis=1)] == self.labels[trial.query])
                weights.append(self.weights[self.episodes == episode])
        if not stated:
            return []
        p, hit, w = map(np.concatenate, (stated, right, weights))
        parts = np.array_split(np.argsort(p), min(bins, max(1, len(p) // 20)))
        return [
            {"stated": 100 * np.average(p[i], weights=w[i]), "right": 100 * np.average(hit[i], weights=w[i])}
            for i in parts
        ]

    def _row(self, name: str, metric: str, of: str, interval: Interval) -> Row:
        return interval.row(name, self.trials[0].shots, metric, of)

    def _seeds(self, name: str, figure: Callable[..., Statistic], *arguments: Any) -> list[Statistic]:
        return [figure(name, seed, *arguments) for seed in range(self.methods[name])]

    def _guesses(self, name: str, seed: int) -> NDArray[np.str_]:
        answers = (trial.answers[name][seed] for trial in self.trials)
        return np.concatenate([np.array(each.classes)[each.values.argmax(axis=1)] for each in answers])

    def _accuracy(self, name: str, seed: int, mask: Mask) -> Statistic:
        return self.design.mean(self.guesses(name, seed) == self.truth, self.weights * mask, self.strata)

    def _balanced_within(self, name: str, seed: int, mask: Mask) -> Statistic:
        """The classes that occur in the group weigh equally, however few of one it has."""
        weights = self.weights * mask / np.bincount(self.strata, self.weights * mask).clip(1e-300)[self.strata]
        return self.design.mean(self.guesses(name, seed) == self.truth, weights, self.strata)

    def _called(self, name: str, seed: int, label: str, mask: Mask | Floats, wanted: bool) -> Statistic:
        """The share of the queries that `mask` marks or weighs for which being called `label` is as `wanted`."""
        called = self.guesses(name, seed) == label
        if label in (thresholds := self.breakdowns.thresholds):
            answers = (trial.answers[name][seed] for trial in self.trials)
            called = (
                np.concatenate([each.values[:, each.classes.index(label)] for each in answers]) >= thresholds[label]
            )
        return self.design.mean(called == wanted, self.weights * mask, self.strata)

    def _auroc(self, name: str, seed: int) -> Statistic:
        """Each class against the rest of its episode, averaged."""
        shares, parts = np.bincount(self.episodes, self.weights) / self.weights.sum(), []
        for trial, share in zip(self.trials, shares, strict=True):
            answers, truth = trial.answers[name][seed], self.labels[trial.query]
            labels = np.unique(truth)
            # A class that a method cannot name gets no probability.
            places = {label: place for place, label in enumerate(answers.classes)}
            scores = np.c_[answers.values, np.zeros(len(truth))][
                :, [places.get(label, -1) for label in labels.tolist()]
            ]
            own = truth[:, None] == labels
            sides = np.where(own, own.sum(axis=0), (~own).sum(axis=0))
            parts.append((np.searchsorted(self.classes, labels), placements(scores, own), share / len(labels) / sides))
        sums, weights = np.zeros((2, len(self.classes)))
        for codes, ranks, weight in parts:
            sums[codes] += (ranks * weight).sum(axis=0)
            weights[codes] += weight.sum(axis=0)
        pulls: Floats = np.concatenate([((ranks - sums[c] / weights[c]) * w).sum(axis=1) for c, ranks, w in parts])
        # Both sides of each comparison carry it, so it has been counted twice.
        return Statistic(sums.sum() / 2, pulls, np.bincount(self.episodes, pulls) / 2)


def _numbered(*columns: np.ndarray) -> NDArray[np.intp]:
    return pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns)))).ngroup().to_numpy()


def _harmonic_mean(first: Statistic, second: Statistic) -> Statistic:
    a, b, total = first.value, second.value, max(first.value + second.value, 1e-12)
    return Statistic.combined([first, second], [2 * b**2 / total**2, 2 * a**2 / total**2], 2 * a * b / total)


def _predictive(hits: Interval, passes: Interval, share: float) -> Interval:
    """Bayes's rule. It rises with both rates, so their bounds give its bounds, which are a little wide."""
    return Interval(
        *(h * share / max(h * share + (1 - p) * (1 - share), 1e-12) for h, p in zip(hits, passes, strict=True))
    )
