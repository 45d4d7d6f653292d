"""Testing on classes: new ones by themselves, or beside those from training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.evaluation import baselines, estimators
from metamed.evaluation.embedded import EmbeddedTrials
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.figures import Breakdowns, Figures
from metamed.evaluation.report.metrics import ACCURACY, AUROC, Wording
from metamed.evaluation.tasks.base import Named, Task
from metamed.evaluation.trials import Answers, Trial, answered
from metamed.targets.weights import shares_of
from metamed.training.validation import split_patients
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed, unknown
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_within
from tasksets.samplers.classes import ClassEpisodes

_CALIBRATED = 40  # Calibration costs five more adaptations, so only this many episodes of each kind get it.


class NewClasses(Task):
    """N-way K-shot episodes of classes that the learners do not know."""

    title = "New classes"
    options = ("by", "new_site", "keep_known", "transductive", "threshold", "prevalence")
    wording = Wording(
        [ACCURACY, AUROC, "known classes", "new classes", "harmonic mean"],
        ["sensitivity", "specificity", "positive predictive value", "negative predictive value"],
        "class",
        "Percent",
        "Shots are the labelled examples of each class. No patient was both an example and a test case. Balanced "
        "accuracy is the share of right answers, with every class counting equally. AUROC is how often a case of a "
        "class scores higher for it than another case does; 50 is chance.",
        plural="classes",
    )

    @cached_property
    def labels(self) -> np.ndarray:
        return self.cohort.column("label").to_numpy(str)

    def plan(self, methods: Methods, train_on: Cohort | None) -> Cohort | None:
        if self.request.prevalence:
            shares_of(self.request.prevalence, self.cohort.classes)
        self.settings["transductive"] = self.request.transductive
        if self.request.transductive:
            self.notes.append("Transductive: learners saw the queries, so an answer may depend on the other queries.")
        return super().plan(methods, train_on)

    def default_samplers(self) -> Sequence[Episodes]:
        cohort, asked, shots = self.cohort, self.request, self.request.shots
        within = usual_within(cohort)
        if shots is None:
            fitting = ClassEpisodes(cohort, within=within)
            cohort, shots = cohort.take(~cohort.column("label").isin(fitting.left_out)), sorted({1, fitting.shots[1]})
        options: Any = {"ways": asked.ways, "queries": asked.queries or 15, "count": self.count, "seed": asked.seed}
        # The most shots come first, so that a refusal names what does fit.
        return [ClassEpisodes(cohort, shots=each, within=within, **options) for each in reversed(shots)][::-1]

    def run(self, methods: Methods, train_on: Cohort | None) -> tuple[list[Trial], Methods]:
        self.notes += methods.set_up(self.cohort, self.request.seed, self.preloads)
        cohort, trials, plain = self.cohort, self.trials(self.samplers), self.request.baselines
        sites, confounded = cohort.column("site").fillna("").to_numpy(str), cohort.column("site").nunique() > 1
        learned = self.learned(methods, trials, keep_known=False)

        def ask(trial: Trial) -> Named:
            yield from learned(trial)
            if not plain and not methods.estimators:
                return
            support, queries, first = cohort.take(trial.support), cohort.take(trial.query), methods.first
            first = (
                first if first.width else adapt(support, first, keep_known=False, new_classes=support.classes).learner
            )
            yield from self.outside_answers(methods, first, support, queries, trial)
            if plain:
                examples, asked = (baselines.plain_features(first, side) for side in (support, queries))
                yield from baselines.plain_answers(examples, self.labels[trial.support], asked).items()
            if plain and confounded:
                yield baselines.SITE, baselines.site_answers(trial, self.labels, sites)

        return answered(trials, ask), methods

    def learned(self, methods: Methods, trials: list[Trial], keep_known: bool) -> Callable[[Trial], Named]:
        """A function from one of these trials to the learners' answers."""
        pool = self.request.transductive, self.request.pool_method
        embedded = [(name, EmbeddedTrials(each, self.cohort, trials, keep_known, *pool)) for name, each in methods.each]
        return lambda trial: ((name, each.answers(trial)) for name, each in embedded)

    def trials(self, samplers: Sequence[Episodes], task: str = "") -> list[Trial]:
        trials = super().trials(samplers, task)
        ways = max(len(set(self.labels[trial.query])) for trial in trials)
        self.settings["classes an episode"] = max(ways, self.settings.get("classes an episode", 0))
        for trial in trials:
            trial.calibrated = self.request.calibration and trial.number < _CALIBRATED
            if np.ptp(np.unique(self.labels[trial.support], return_counts=True)[1]):
                self.notes.append("Where an episode's classes have unequal shots, it counts under their rounded mean.")
        return trials

    def shots_in(self, support: np.ndarray) -> int:
        return int(len(support) / len(set(self.labels[support])) + 0.5)

    def answers(self, predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers:
        return Answers(predictor.classes, predictor.predict_proba(queries), True)

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        return estimators.classified(estimator, examples, support.column("label").to_numpy(str), queries)

    def check_predictor(self, predictor: Predictor) -> None:
        for name in sorted({*self.cohort.classes, *self.request.threshold} - set(predictor.classes)):
            raise unknown("class of the predictor", name, predictor.classes)
        if not all(0 <= threshold <= 1 for threshold in self.request.threshold.values()):
            raise InputError("A threshold is a probability. Give one from 0 to 1.")
        shares_of(self.request.prevalence, predictor.classes)
        self.settings["assumed prevalence"] = predictor.prevalence

    def figures(self, trials: list[Trial], breakdowns: Breakdowns) -> Figures:
        return Figures(self.cohort, trials, breakdowns)


class AddedClasses(NewClasses):
    """The support set has the new classes alone, and the queries have the known ones too."""

    title = "New classes beside known ones"

    def plan(self, methods: Methods, train_on: Cohort | None) -> Cohort | None:
        if methods.estimators:
            raise InputError(f"{listed(methods.estimators)} knows no classes from training. Leave out keep_known=.")
        self.respell(methods.known_to_any, {})
        if train_on is not None and not methods.trained:
            train_on, tested = split_patients(train_on.labelled(), 0.25, np.random.default_rng(self.request.seed))
            self.cohort = self.cohort.followed_by(tested)
        return super().plan(methods, train_on)

    def run(self, methods: Methods, train_on: Cohort | None) -> tuple[list[Trial], Methods]:
        self.breakdowns = replace(self.breakdowns, known=methods.known_to_all)
        known = np.isin(self.labels, methods.known_to_all)
        if known.all() or not known.any():
            raise InputError(
                f"keep_known=True needs new patients of the known classes ({listed(methods.known_to_all)}) and of a "
                "new class too. Evaluate on a cohort that has both."
            )
        trials = self.trials(
            [each.over(each.cohort, within=None, ways=len(each.cohort.classes)) for each in self.samplers]
        )
        for trial in trials:
            trial.support = trial.support[~known[trial.support]]
        return answered(trials, self.learned(methods, trials, keep_known=True)), methods
