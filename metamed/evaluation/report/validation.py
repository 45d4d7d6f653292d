"""The further figures of a clinical validation, after TRIPOD+AI (Collins et al., 2024)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from metamed.analysis.accuracy import wilson
from metamed.evaluation.report import metrics
from metamed.evaluation.report.base import Figures
from metamed.evaluation.report.figures import MOST_CLASSES, reliability_bins
from metamed.evaluation.report.intervals import Floats, Interval, Statistic, placements, predictive_values
from metamed.evaluation.report.metrics import NPV, PPV, SENSITIVITY, SPECIFICITY, Row
from metamed.evaluation.trials import Answers

Mask = NDArray[np.bool_]
_MOST_IN_DETAIL = 10  # So many outputs get curves and subgroups.
_MOST_POINTS = 500  # Of a curve.
_THRESHOLDS = np.arange(1, 100) / 100
_SUREST = 1e-12  # How near 0 or 1 a probability counts as being, at most.


class _Outcome(NamedTuple):
    """One class or finding against all others: its `cases [n]`, and each seed's `risks` and `called`, `[seeds, n]`."""

    cases: Mask
    risks: Floats
    called: Mask


class ValidationFigures(Figures):
    """The figures of one trial whose queries are a whole cohort, at its real prevalence.

    Args:
        usual: The figures that any evaluation of such labels has.
        cases: For each query, whether it has each class or finding. Other labels have no columns.
        weights: Of the queries. They are equal, unless another prevalence was asked for.
    """

    def __init__(self, usual: Figures, cases: pd.DataFrame, weights: Floats) -> None:
        super().__init__(usual.cohort, usual.trials, usual.breakdowns)
        self.usual, self.uses, self.answers = usual, usual.uses, usual.trials[0].answers
        self.cases, self.weights, self.everyone = cases, weights / weights.sum(), np.ones(len(self.rows), bool)
        self.shown = list(cases) if cases.shape[1] <= MOST_CLASSES else []
        self.detailed = sorted(cases.sum().nlargest(_MOST_IN_DETAIL).index)

    def table(self) -> Iterator[Row]:
        rows = list(self.usual.table())
        for name, seeds in self.answers.items():
            safeguards = self._safeguards(seeds)
            rows += [each.row(name, metric) for metric, each in self._averaged(safeguards, self.everyone).items()]
            for output in self.shown:
                outcome = self._outcome(seeds, output)
                found = (
                    self._decisions(outcome) | self._probabilities(outcome) | self._averaged(safeguards, outcome.cases)
                )
                rows += [each.row(name, metric, output) for metric, each in found.items()]
            rows += self._by_group(name)
        # A figure that both give, such as a sensitivity, is listed once.
        return iter({(row["learner"], row["metric"], row["of"]): row for row in rows}.values())

    def by_episode(self, name: str, seed: int) -> pd.DataFrame:
        return self.usual.by_episode(name, seed)

    def diagnostics(self, name: str) -> dict[str, list[Row]]:
        outcomes = {output: self._outcome(self.answers[name], output) for output in self.detailed}
        curves = [{"of": output} | self._curves(each) for output, each in outcomes.items() if not each.cases.all()]
        return self.usual.diagnostics(name) | {"curves": curves}

    def _outcome(self, seeds: list[Answers], output: str) -> _Outcome:
        """A class that a method lacks gets no probability, and is never its answer."""
        risks = np.array([each.aligned(each.values, [output])[:, 0] for each in seeds])
        called = np.array([each.aligned(each.decisions, [output])[:, 0] for each in seeds])
        return _Outcome(self.cases[output].to_numpy(), risks, called)

    def _means(self, seeds: Iterable[np.ndarray], counted: Mask) -> list[Statistic]:
        return [self.uses.mean(values, self.weights * counted, self.episodes) for values in seeds]

    def _rates(self, outcome: _Outcome, group: Mask) -> dict[str, Interval]:
        """The sensitivity and the specificity within a group, as far as it has the cases for them."""
        sides = {SENSITIVITY: group & outcome.cases, SPECIFICITY: group & ~outcome.cases}
        right = outcome.called == outcome.cases
        return {
            name: self.uses.percentage(self._means(right, side), side) for name, side in sides.items() if side.any()
        }

    def _decisions(self, outcome: _Outcome) -> dict[str, Interval]:
        tables = [sk.confusion_matrix(outcome.cases, each, labels=[False, True]).ravel() for each in outcome.called]
        counts = dict(zip(metrics.COUNTS, map(Interval.exact, np.mean(tables, axis=0)), strict=True))
        rates = self._rates(outcome, self.everyone)
        if SPECIFICITY in rates:
            rates |= predictive_values(rates[SENSITIVITY], rates[SPECIFICITY], self.weights @ outcome.cases)
        return counts | rates

    def _probabilities(self, outcome: _Outcome) -> dict[str, Interval]:
        """How well the probabilities rank the cases, and how far they can be believed."""
        cases, seeds = outcome.cases, outcome.risks
        found = {metrics.BRIER: self.uses.amount(self._means((seeds - cases) ** 2, self.everyone), self.everyone)}
        if cases.all():
            return found
        found[metrics.AUROC] = self.uses.percentage([self._auroc(cases, risks) for risks in seeds], self.everyone)
        precision = np.mean([sk.average_precision_score(cases, risks, sample_weight=self.weights) for risks in seeds])
        # The area varies as a proportion of the cases does (Boyd et al., 2013).
        ends = wilson(min(precision, 1), len(np.unique(self.uses.units[cases])), 1.96)
        found[metrics.PRECISION] = Interval(precision, *ends).times(100)
        fits = [self._calibration(cases, risks) for risks in seeds if self.trials[0].calibrated]
        for metric, figures in zip(metrics.CALIBRATION, zip(*fits, strict=False), strict=False):
            found[metric] = self.uses.amount(figures, self.everyone, least=-np.inf)
        return found

    def _auroc(self, cases: Mask, risks: Floats) -> Statistic:
        value, ranks = sk.roc_auc_score(cases, risks), placements(risks[:, None], cases[:, None])[:, 0]
        return self.uses.statistic(value, (ranks - value) / np.where(cases, cases.sum(), (~cases).sum()))

    def _calibration(self, cases: Mask, risks: Floats) -> list[Statistic]:
        """The slope and intercept of the outcome's log odds on the stated ones (Cox, 1958), and the intercept alone.

        There are none where the risks separate the cases from the others, since the slope is then infinite.
        """
        stated = logit(risks.clip(_SUREST, 1 - _SUREST))
        if stated[cases].min() >= stated[~cases].max() or stated[cases].max() <= stated[~cases].min():
            return []
        model = LogisticRegression(C=1e12, tol=1e-8, max_iter=1000).fit(stated[:, None], cases, self.weights)
        slope, intercept, ones = model.coef_.item(), model.intercept_.item(), np.ones((len(cases), 1))
        shift = brentq(lambda shift: self.weights @ (cases - expit(stated + shift)), -100, 100)
        pulls = np.c_[
            self._pulls(cases, np.c_[stated, ones], slope * stated + intercept),
            self._pulls(cases, ones, stated + shift),
        ]
        return list(map(self.uses.statistic, (slope, intercept, shift), pulls.T))

    def _pulls(self, cases: Mask, x: Floats, log_odds: Floats) -> Floats:
        """How far each query pulls the coefficients of a logistic regression on `x [n, d]`: `[n, d]`."""
        fitted, weighted = expit(log_odds)[:, None], x * self.weights[:, None]
        return weighted * (cases[:, None] - fitted) @ np.linalg.pinv(x.T @ (weighted * fitted * (1 - fitted)))

    def _safeguards(self, seeds: list[Answers]) -> dict[str, list[np.ndarray]]:
        """By metric and seed, whether each query was flagged, whether its set held its class, and that set's size."""
        flags = [each.flagged for each in seeds if each.flagged is not None]
        sets = [(each, each.sets) for each in seeds if each.sets is not None]
        held = [each.aligned(kept, list(self.cases))[self.cases.to_numpy()] for each, kept in sets]
        return {metrics.FLAGGED: flags, metrics.IN_SET: held, metrics.SET_SIZE: [kept.sum(axis=1) for _, kept in sets]}

    def _averaged(self, safeguards: dict[str, list[np.ndarray]], group: Mask) -> dict[str, Interval]:
        found = {}
        for metric, seeds in safeguards.items():
            interval = self.uses.amount if metric == metrics.SET_SIZE else self.uses.percentage
            if seeds:
                found[metric] = interval(self._means(seeds, group), group)
        return found

    def _by_group(self, name: str) -> Iterator[Row]:
        outcomes = {output: self._outcome(self.answers[name], output) for output in self.detailed}
        patients = self.cohort.column("patient").iloc[self.rows]
        for breakdown, groups in self.groups.items():
            for group, mask in groups.items():
                found = {"patients": Interval.exact(patients[mask].nunique()), "samples": Interval.exact(mask.sum())}
                for output, outcome in outcomes.items():
                    own = {"cases": Interval.exact(outcome.cases[mask].sum())} | self._rates(outcome, mask)
                    found |= {f"{metric} of {output}": each for metric, each in own.items()}
                yield from (each.row(name, f"{metric} {breakdown}", group) for metric, each in found.items())

    def _curves(self, outcome: _Outcome) -> Row:
        """The first seed's curves, in percent. Net benefit is in true positives a hundred cases (Vickers, 2006)."""
        cases, risks, prevalence = outcome.cases, outcome.risks[0], self.weights @ outcome.cases
        alarms, hits, cuts = sk.roc_curve(cases, risks, sample_weight=self.weights, drop_intermediate=False)
        precision, recall, _ = sk.precision_recall_curve(cases, risks, sample_weight=self.weights)
        reached = np.searchsorted(-cuts, -_THRESHOLDS, side="right") - 1  # The lowest risk that is still positive.
        true, false = pd.Series(prevalence * hits[reached]), pd.Series((1 - prevalence) * alarms[reached])
        missed, passed = prevalence - true, 1 - prevalence - false
        odds = _THRESHOLDS / (1 - _THRESHOLDS)
        by_threshold = {
            SENSITIVITY: 100 * hits[reached],
            SPECIFICITY: 100 * (1 - alarms[reached]),
            PPV: 100 * true / (true + false),
            NPV: 100 * passed / (passed + missed),
            "net benefit": 100 * (true - false * odds),
            "net benefit of treating all": 100 * (prevalence - (1 - prevalence) * odds),
        }
        return {
            "prevalence": 100 * prevalence,
            "roc": _points(alarms, hits),
            "precision_recall": _points(recall, precision),
            "calibration": reliability_bins(risks, cases, self.weights),
            "thresholds": pd.DataFrame({"threshold": _THRESHOLDS} | by_threshold)
            .replace({np.nan: None})
            .to_dict("records"),
        }


def _points(x: Floats, y: Floats) -> list[list[float]]:
    """A curve as `[2, points]` in percent, thinned if it is long."""
    kept = np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)
    return (100 * np.array([x[kept], y[kept]])).tolist()
