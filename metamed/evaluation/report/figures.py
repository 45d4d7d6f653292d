"""From trials on classes to a report's figures."""

import numpy as np
import pandas as pd

from metamed.evaluation.report.base import Breakdowns, Figures, Found
from metamed.evaluation.report.intervals import Floats, Mask, Statistic, placements, predictive_values, weighted_mean
from metamed.evaluation.report.metrics import ACCURACY, AUROC, AUROC_GAIN, GAIN, SENSITIVITY, SPECIFICITY, Row
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort

MOST_CLASSES = 200  # With more, as in a benchmark of characters, figures by class are left out.


class ClassFigures(Figures):
    """The figures of trials whose queries have one class each.

    Attributes:
        weights: Of the queries. Tasks weigh equally, then a task's episodes, then an episode's classes.
        mixed: Those weights, with the classes in the proportions of `breakdowns.prevalence`.
        guesses, right: By method, the class that each query was called, and whether rightly: `[seeds, queries]`.
    """

    def __init__(self, cohort: Cohort, trials: list[Trial], breakdowns: Breakdowns) -> None:
        labels, tasks = cohort.column("label").to_numpy(str), np.full(len(cohort), trials[0].task, object)
        for trial in trials:
            tasks[trial.support] = tasks[trial.query] = trial.task
        strata = pd.MultiIndex.from_arrays([tasks, labels]).factorize()[0]
        super().__init__(cohort, trials, breakdowns, strata)
        self.truth, self.strata = labels[self.rows], strata[self.rows]
        queries = pd.DataFrame({"task": tasks[self.rows], "episode": self.episodes, "label": self.truth})
        episodes = queries.groupby("task").episode.transform("nunique")
        ways = queries.groupby("episode").label.transform("nunique")
        self.weights = 1 / (episodes * ways * queries.groupby(["episode", "label"]).transform("size")).to_numpy()
        classes, given = np.unique(self.truth).tolist(), breakdowns.prevalence
        left = max(1 - sum(given.values()), 1e-9) / max(1, len(set(classes) - set(given)))
        self.mixed = self.weights * [given.get(label, left) for label in self.truth]
        self.shown = classes if len(classes) <= MOST_CLASSES else []
        self.guesses = {
            name: np.array([np.concatenate([each.guesses for each in seed]) for seed in seeds])
            for name, seeds in self.answers.items()
        }
        self.right = {name: guesses == self.truth for name, guesses in self.guesses.items()}
        self.compared = {
            GAIN: {name: weighted_mean(right, self.weights, self.strata) for name, right in self.right.items()},
            AUROC_GAIN: {name: self._auroc(name) for name in self.answers},
        }

    def of(self, name: str) -> Found:
        right = self.right[name]
        yield ACCURACY, "", self.percentage(self.compared[GAIN][name])
        if auroc := self.compared[AUROC_GAIN][name]:
            yield AUROC, "", self.percentage(auroc)
        for label in self.shown:
            own = self.truth == label
            rates = {SENSITIVITY: self._rate(right, self.weights * own)}
            if (others := ~own & np.isin(self.episodes, self.episodes[own])).any():
                # Who the other cases are decides how many false alarms there are, so they weigh by their prevalence.
                rates[SPECIFICITY] = self._rate(self.guesses[name] != label, self.mixed * others)
                if prevalence := self.breakdowns.prevalence.get(label):
                    rates |= predictive_values(rates[SENSITIVITY], rates[SPECIFICITY], prevalence)
            yield from ((metric, label, rate) for metric, rate in rates.items())
        for breakdown, group, mask in self.groups:
            # The classes that occur in the group weigh equally, however few of one it has.
            totals = np.bincount(self.strata, self.weights * mask).clip(1e-300)
            yield f"{ACCURACY} {breakdown}", group, self._rate(right, self.weights * mask / totals[self.strata])
        if self.breakdowns.known:
            yield from self._known_and_new(right, np.isin(self.truth, self.breakdowns.known))

    def by_episode(self, name: str) -> list[Floats]:
        totals = np.bincount(self.episodes, self.weights)
        return [np.bincount(self.episodes, self.weights * right) / totals for right in self.right[name]]

    def confusion(self, name: str) -> dict[str, dict[str, float]]:
        """For each true class, the percentage of its queries that were given to each class."""
        truth, guesses, weights = map(np.ravel, np.broadcast_arrays(self.truth, self.guesses[name], self.weights))
        totals = pd.Series(weights).groupby([truth, guesses]).sum()
        return {label: (100 * totals[label] / totals[label].sum()).to_dict() for label in self.shown}

    def reliability(self, name: str) -> list[Row]:
        """How often the likeliest class is the right one, by the probability that it got."""
        parts = []
        for episode, trial in enumerate(self.trials):
            for answers in trial.answers[name]:
                if answers.calibrated:
                    queries, likeliest = self.episodes == episode, answers._replace(called=None).guesses
                    parts.append([answers.values.max(axis=1), likeliest == self.truth[queries], self.mixed[queries]])
        return reliability_bins(*np.hstack(parts)) if parts else []

    def _rate(self, values: Mask, weights: Floats) -> Floats:
        return self.percentage(weighted_mean(values, weights, self.strata))

    def _known_and_new(self, right: Mask, known: Mask) -> Found:
        """The accuracy on the known classes, that on the new ones, and the harmonic mean of the two."""
        sides = self.weights * known, self.weights * ~known
        old, new = (weighted_mean(right, weights, self.strata) for weights in sides)
        yield "known classes", "", self.percentage(old)
        yield "new classes", "", self.percentage(new)
        total = (old.seeds + new.seeds).clip(1e-12)
        # A query pulls the harmonic mean as it pulls its own side's accuracy, times the slope on that accuracy.
        slopes = 2 * (np.where(known[:, None], new.seeds, old.seeds) / total).T ** 2
        pulls = np.add(*(weighted_mean(right * slopes, weights, self.strata).pulls for weights in sides))
        yield "harmonic mean", "", self.percentage(Statistic(2 * old.seeds * new.seeds / total, pulls, ~known))

    def _auroc(self, name: str) -> Statistic | None:
        """The AUROC of each class against the rest of its episode, averaged.

        It is a mean over every pair of a query and a class. An episode whose queries are of one class takes no part.
        """
        pairs, codes = [], pd.factorize(self.truth)[0]
        for episode, trial in enumerate(self.trials):
            queries = np.flatnonzero(self.episodes == episode)
            classes, firsts = np.unique(self.truth[queries], return_index=True)
            if len(classes) > 1:
                own = self.truth[queries, None] == classes
                ranks = [placements(each.aligned(each.values, classes), own) for each in trial.answers[name]]
                side_sizes = np.where(own, own.sum(0), (~own).sum(0))  # A class's cases weigh as much as the rest.
                weights = self.weights[queries].sum() / len(classes) / side_sizes
                fields = np.broadcast_arrays(queries[:, None], codes[queries[firsts]], weights, *ranks)
                pairs.append(np.reshape(fields, (-1, own.size)))  # A row for each field, and a column for each pair.
        if not pairs:
            return None
        queries, codes, weights, *seeds = np.hstack(pairs)
        mean = weighted_mean(seeds, weights, codes.astype(int))
        pulls = np.bincount(queries.astype(int), mean.pulls, len(self.rows)).astype(float)
        return Statistic(mean.seeds, pulls, self.weights > 0, sides=2)


def reliability_bins(stated: Floats, right: np.ndarray, weights: Floats) -> list[Row]:
    """For up to ten bins of equal size, the mean probability `stated` and how many were `right`, in percent."""
    bins = np.array_split(np.argsort(stated, kind="stable"), np.clip(len(stated) // 20, 1, 10))
    means = (100 * np.average([stated[rows], right[rows]], axis=1, weights=weights[rows]) for rows in bins)
    return [{"stated": claimed, "right": found} for claimed, found in means]
