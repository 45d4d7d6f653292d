"""Testing on classes: new ones by themselves, or beside those from training."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import MultiLabelBinarizer

from metamed.adaptation.predictors import ClassPredictor
from metamed.evaluation import baselines, estimators
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.embedded import EmbeddedTrials
from metamed.evaluation.report.base import Figures
from metamed.evaluation.report.figures import ClassFigures
from metamed.evaluation.report.intervals import Floats
from metamed.evaluation.report.metrics import (
    ACCURACY,
    AUROC,
    COVERAGE,
    NPV,
    PPV,
    SENSITIVITY,
    SPECIFICITY,
    Row,
    Wording,
)
from metamed.evaluation.tasks.base import Named, Task, decided
from metamed.evaluation.trials import Answers, Trial, answered
from metamed.learners.base import Learner
from metamed.scorers.options import every_prevalence
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.splits import split_share
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_within
from tasksets.samplers.classes import ClassEpisodes


class NewClasses(Task):
    """N-way K-shot episodes of classes that the learners do not know."""

    title = "New classes"
    options = ("new_site", "keep_known", "transductive", "threshold", "prevalence")
    wording = Wording(
        [ACCURACY, AUROC, "known classes", "new classes", "harmonic mean"],
        [SENSITIVITY, SPECIFICITY, PPV, NPV],
        "class",
        "Percent",
        "Balanced accuracy is the proportion of right answers, with every class counting equally. AUROC is how often a "
        "case of a class scores higher for it than another case does; 50 is chance.",
        "Sensitivity is the proportion of a class's cases that were found. Specificity is that of the other cases that "
        "were not taken for it, with the other classes weighted equally, or by the prevalence that was given.",
        plural="classes",
    )

    @cached_property
    def labels(self) -> np.ndarray:
        return self.cohort.column("label").to_numpy(str)

    def plan(self) -> None:
        if self.request.prevalence:
            every_prevalence(self.request.prevalence, self.cohort.classes)
        self.settings["transductive"] = self.request.transductive
        if self.request.transductive:
            self.notes.append("Transductive: learners saw the queries, so an answer may depend on the other queries.")
        super().plan()

    def default_samplers(self) -> Sequence[Episodes]:
        if self.request.shots:
            return super().default_samplers()
        fitting = ClassEpisodes(self.cohort, within=usual_within(self.cohort))
        return self.drawn(fitting.usable, sorted({1, fitting.shots[1]}))

    def answered(self, trials: list[Trial]) -> list[Trial]:
        """The trials with every method's answers. Each input is embedded once, where a learner allows it."""
        asked = self.request
        options = asked.keep_known or asked.new_site, asked.transductive, asked.pool_method
        embedded = [(name, EmbeddedTrials(each, self.cohort, trials, *options)) for name, each in self.methods.each]

        def ask(trial: Trial) -> Named:
            yield from ((name, each.answers(trial)) for name, each in embedded)
            if self.methods.estimators or self.has_baselines:
                yield from self.others_answers(embedded[0][1].inputs(trial))

        return answered(trials, ask)

    def baselines(self, inputs: TrialInputs) -> Named:
        yield baselines.NEAREST, baselines.nearest_mean(inputs)
        yield from inputs.logistic_regressions(self.estimated)
        if self.cohort.column("site").nunique() > 1:
            yield baselines.SITE, baselines.site_answers(inputs)

    def describe(self, trials: list[Trial]) -> None:
        if any(np.ptp(np.unique(self.labels[trial.support], return_counts=True)[1]) for trial in trials):
            self.notes.append("Where an episode's classes have unequal shots, it counts under their rounded mean.")
        ways = [len({*self.labels[trial.support], *self.labels[trial.query]}) for trial in trials]
        self.settings["classes an episode"] = most = max(ways)
        self.protocol = f"{min(ways)}- to {most}-way episodes" if min(ways) < most else f"{most}-way episodes"
        super().describe(trials)

    def shots_in(self, support: np.ndarray) -> int:
        return int(len(support) / len(set(self.labels[support])) + 0.5)

    def keeps_known(self, learner: Learner) -> bool | None:
        """For a fold, what `adapt` would do for a user: known classes are kept if all are known."""
        return self.request.keep_known or (None if set(self.cohort.classes) <= set(learner.known) else False)

    def answers(self, predictor: ClassPredictor, queries: Cohort, trial: Trial) -> Answers:
        scores = torch.cat([part.scores for part in predictor.in_parts(predictor.read(queries))])
        sets = predictor.sets(scores, COVERAGE, predictor.thresholds(threshold=self.request.threshold))
        marks = MultiLabelBinarizer(classes=predictor.classes, sparse_output=True).fit_transform(sets)
        return decided(predictor, scores, self.request.threshold)._replace(sets=marks.astype(bool).toarray())

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        return estimators.classified(estimator, examples, support.column("label").to_numpy(str), queries)

    def figures(self, trials: list[Trial]) -> Figures:
        return ClassFigures(self.cohort, trials, self.breakdowns)

    def diagnostics(self, figures: ClassFigures, name: str) -> dict[str, list[Row]]:
        return {
            "confusion": [{"percent": figures.confusion(name)}],
            "reliability": [{"bins": figures.reliability(name)}],
        }

    def real_weights(self) -> Floats:
        """Classes of a given prevalence weigh by that. The others share what is left as they do in the cohort."""
        given, labels = self.request.prevalence, self.cohort.column("label")
        every_prevalence(given, self.cohort.classes)
        counts = labels.value_counts()
        rest = counts.drop(list(given))
        self.breakdowns.prevalence = prevalence = (rest / rest.sum() * (1 - sum(given.values()))).to_dict() | given
        self.notes.append(
            "Specificity, predictive values, calibration and curves are at "
            f"{'the prevalence that was given' if given else 'the prevalence in this cohort'}."
        )
        return labels.map(pd.Series(prevalence) / counts).to_numpy(float)


class AddedClasses(NewClasses):
    """The support set has the new classes alone, and the queries have the known ones too."""

    title = "New classes beside known ones"

    def plan(self) -> None:
        if estimators := self.methods.estimators:
            raise InputError(f"{listed(estimators)} knows no classes from training. Leave out keep_known=.")
        self.has_baselines = False  # None of them knows classes from training.
        self.respell(self.methods.known_to_any, {})
        if self.train_on:
            known = self.train_on.labelled()
            classes = pd.factorize(known.column("label"))[0]
            sides = split_share(known.units, 0.25, self.request.seed, classes, fewest=2)
            self.train_on, tested = map(known.take, sides)
            self.cohort = self.cohort.followed_by(tested)
        super().plan()

    def run(self) -> list[Trial]:
        self.breakdowns.known = classes = self.methods.known_to_all
        known = np.isin(self.labels, classes)
        if known.all() or not known.any():
            raise InputError(
                f"keep_known=True needs new patients of the known classes ({listed(classes)}) and of a new class too. "
                "Evaluate on a cohort that has both."
            )
        trials = self.trials(
            [each.over(each.cohort, within=None, ways=len(each.cohort.classes)) for each in self.samplers]
        )
        for trial in trials:
            trial.support = trial.support[~known[trial.support]]
        return self.answered(trials)
