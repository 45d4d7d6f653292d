"""The further figures of a clinical validation, after TRIPOD+AI (Collins et al., 2024)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from metamed.analysis.accuracy import wilson
from metamed.evaluation.report import metrics
from metamed.evaluation.report.base import Figures, Found
from metamed.evaluation.report.figures import MOST_CLASSES, reliability_bins
from metamed.evaluation.report.intervals import Floats, Mask, Statistic, placements, predictive_values, weighted_mean
from metamed.evaluation.report.metrics import NPV, PPV, SENSITIVITY, SPECIFICITY, Row

_MOST_IN_DETAIL = 10  # So many outputs get curves and subgroups.
_MOST_POINTS = 500  # Of a curve.
_THRESHOLDS = np.arange(1, 100) / 100
_SUREST = 1e-12  # How near 0 or 1 a probability counts as being, at most.


class Validation:
    """One method's figures on one trial whose queries are a whole cohort, at its real prevalence.

    Each class or finding is taken against all the others. One that the method lacks gets no probability, and is never
    its answer.

    Args:
        usual: The figures that any evaluation of such labels has.
        cases: For each query, whether it has each class or finding. Other labels have no columns.
        weights: Of the queries. They are equal, unless another prevalence was asked for.
    """

    def __init__(self, usual: Figures, name: str, cases: pd.DataFrame, weights: Floats) -> None:
        self.usual = usual
        self.seeds: list[Any] = usual.trials[0].answers[name]
        self.cases, self.weights = cases, weights / weights.sum()
        self.detailed = sorted(cases.sum().nlargest(_MOST_IN_DETAIL).index)

    def figures(self) -> Found:
        yield from ((metric, "", each) for metric, each in self._safeguards().items())
        for output in self.cases if self.cases.shape[1] <= MOST_CLASSES else ():
            cases, risks, called = self._outcome(output)
            cells = 2 * cases + called  # Of the confusion matrix, in the order of `COUNTS`.
            counts = np.bincount(cells.ravel(), minlength=4) / len(called)
            found = dict(zip(metrics.COUNTS, counts, strict=True)) | self._rates(cases, called)
            found[metrics.BRIER] = self.usual.amount(self._mean((risks - cases) ** 2))
            if not cases.all():
                found |= predictive_values(found[SENSITIVITY], found[SPECIFICITY], self.weights @ cases)
                found |= self._ranking(cases, risks) | self._calibration(cases, risks)
            yield from ((metric, output, each) for metric, each in (found | self._safeguards(cases)).items())
        patients = self.usual.cohort.column("patient").iloc[self.usual.rows]
        outcomes = {output: self._outcome(output) for output in self.detailed}
        for breakdown, group, mask in self.usual.groups:
            yield f"patients {breakdown}", group, patients[mask].nunique()
            yield f"samples {breakdown}", group, mask.sum()
            for output, (cases, _, called) in outcomes.items():
                found = {"cases": cases[mask].sum()} | self._rates(cases, called, mask)
                yield from ((f"{metric} of {output} {breakdown}", group, each) for metric, each in found.items())

    def curves(self) -> list[Row]:
        """The first seed's curves, in percent, for the commonest classes or findings."""
        return [self._curves(output) for output in self.detailed if not self.cases[output].all()]

    def _outcome(self, output: str) -> tuple[Mask, Floats, Mask]:
        """The output's cases `[n]`, its probabilities `[seeds, n]`, and where it was the answer `[seeds, n]`."""
        risks = np.hstack([each.aligned(each.values, [output]) for each in self.seeds])
        called = np.hstack([each.aligned(each.decisions, [output]) for each in self.seeds])
        return self.cases[output].to_numpy(), risks.T, called.T

    def _mean(self, values: Any, group: Mask | bool = True) -> Statistic:
        return weighted_mean(values, self.weights * group, self.usual.episodes)

    def _rates(self, cases: Mask, called: Mask, group: Mask | bool = True) -> dict[str, Any]:
        """The sensitivity and the specificity within a group, as far as it has the cases for them."""
        sides = {SENSITIVITY: cases & group, SPECIFICITY: ~cases & group}
        return {
            name: self.usual.percentage(self._mean(called == cases, side)) for name, side in sides.items() if side.any()
        }

    def _ranking(self, cases: Mask, risks: Floats) -> dict[str, Floats]:
        """How well the probabilities rank the cases above the others."""
        ranks = placements(risks.T, np.broadcast_to(cases, risks.shape).T)
        sizes = np.where(cases, cases.sum(), (~cases).sum())
        auroc = weighted_mean(ranks.T, 1 / sizes, self.usual.episodes)._replace(sides=2)
        precision: Any = np.mean(
            [sk.average_precision_score(cases, each, sample_weight=self.weights) for each in risks]
        )
        # The area varies as a proportion of the cases does (Boyd et al., 2013).
        ends = wilson(min(precision, 1), self.usual.count(cases), 1.96)
        return {metrics.AUROC: self.usual.percentage(auroc), metrics.PRECISION: 100 * np.array([precision, *ends])}

    def _calibration(self, cases: Mask, risks: Floats) -> dict[str, Floats]:
        """The slope and intercept of the outcome's log odds on the stated ones (Cox, 1958), and the intercept alone.

        There are none where the risks separate the cases from the others, since the slope is then infinite.
        """
        fits, ones = [], np.ones((len(cases), 1))
        for stated in logit(risks.clip(_SUREST, 1 - _SUREST)):
            overlap = stated[cases].min() < stated[~cases].max() and stated[cases].max() > stated[~cases].min()
            if not overlap or not self.usual.trials[0].calibrated:
                return {}
            x = np.c_[stated, ones]
            model = LogisticRegression(C=1e12, tol=1e-8, max_iter=1000).fit(stated[:, None], cases, self.weights)
            line = np.append(model.coef_, model.intercept_)
            shift = brentq(lambda by, odds: self.weights @ (cases - expit(odds + by)), -100, 100, (stated,))
            pulls = np.c_[self._pulls(cases, x, x @ line), self._pulls(cases, ones, stated + shift)]
            fits.append(np.vstack([[*line, shift], pulls]))
        # For each metric, a row for each seed: its value, and then the queries' pulls.
        return {
            metric: self.usual.amount(Statistic(fit[:, 0], fit[:, 1:].mean(axis=0), self.weights > 0), least=-np.inf)
            for metric, fit in zip(metrics.CALIBRATION, np.dstack(fits).transpose(1, 2, 0), strict=True)
        }

    def _pulls(self, cases: Mask, x: Floats, log_odds: Floats) -> Floats:
        """How far each query pulls the coefficients of a logistic regression on `x [n, d]`: `[n, d]`."""
        fitted, weighted = expit(log_odds)[:, None], x * self.weights[:, None]
        return weighted * (cases[:, None] - fitted) @ np.linalg.pinv(x.T @ (weighted * fitted * (1 - fitted)))

    def _safeguards(self, group: Mask | bool = True) -> dict[str, Floats]:
        """How often a query was flagged, how often its set held its class, and the size of that set."""
        found, first = {}, self.seeds[0]
        if first.flagged is not None:  # Only a predictor flags, and it has one seed.
            found[metrics.FLAGGED] = self.usual.percentage(self._mean([first.flagged], group))
        if first.sets is not None:
            held = [each.aligned(each.sets, self.cases.columns)[self.cases.to_numpy()] for each in self.seeds]
            found[metrics.IN_SET] = self.usual.percentage(self._mean(held, group))
            found[metrics.SET_SIZE] = self.usual.amount(self._mean([each.sets.sum(1) for each in self.seeds], group))
        return found

    def _curves(self, output: str) -> Row:
        """One output's row of `curves`. Net benefit is in true positives a hundred cases (Vickers, 2006)."""
        cases, (risks, *_), _ = self._outcome(output)
        alarms, hits, _ = sk.roc_curve(cases, risks, sample_weight=self.weights, drop_intermediate=False)
        precision, recall, _ = sk.precision_recall_curve(cases, risks, sample_weight=self.weights)
        prevalence, odds = self.weights @ cases, _THRESHOLDS / (1 - _THRESHOLDS)
        positive = risks >= _THRESHOLDS[:, None]
        true, false, missed, passed = (
            pd.Series(called @ (self.weights * side)) for called in (positive, ~positive) for side in (cases, ~cases)
        )
        by_threshold = {
            SENSITIVITY: true / prevalence,
            SPECIFICITY: passed / (1 - prevalence),
            PPV: true / (true + false),
            NPV: passed / (passed + missed),
            "net benefit": true - false * odds,
            "net benefit of treating all": prevalence - (1 - prevalence) * odds,
        }
        table = (100 * pd.DataFrame(by_threshold)).assign(threshold=_THRESHOLDS)
        return {
            "of": output,
            "prevalence": 100 * prevalence,
            "roc": _points(alarms, hits),
            "precision_recall": _points(recall, precision),
            "calibration": reliability_bins(risks, cases, self.weights),
            "thresholds": table.replace({np.nan: None}).to_dict("records"),
        }


def _points(*curve: Floats) -> list[list[float]]:
    """A curve as `[2, points]` in percent, thinned if it is long."""
    count = len(curve[0])
    kept = np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)
    return (100 * np.array(curve)[:, kept]).tolist()
