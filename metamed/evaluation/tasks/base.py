"""What every test has to do, and the steps that they share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import ProbabilityPredictor
from metamed.adaptation.spelling import respelled
from metamed.core import distributed
from metamed.core.randomness import seeded
from metamed.evaluation.baselines import LOGISTIC, NEAREST, ON_LEARNED, TrialInputs
from metamed.evaluation.guards import measurable, refuse_seen
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.base import Breakdowns, Figures
from metamed.evaluation.report.intervals import Floats
from metamed.evaluation.report.measures import Measures, Parts
from metamed.evaluation.report.metrics import ANY_SHOTS, Row, Wording
from metamed.evaluation.report.report import Report
from metamed.evaluation.report.subgroups import group_columns
from metamed.evaluation.report.validation import Validation
from metamed.evaluation.request import Request
from metamed.evaluation.tasks.overlap import overlay
from metamed.evaluation.trials import Answers, Trial, answered
from metamed.learners.base import Learner
from metamed.scorers.base import initialising, repeatable
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes

Named = Iterator[tuple[str, Answers]]
_CALIBRATED = 40  # Calibration costs five more adaptations, so only this many episodes of each kind get it.


class Task(ABC):
    """One evaluation. `compared` checks it against the data, trains, collects the answers and measures them.

    Attributes:
        options: Those that it takes, of the keywords of `evaluate` that not all tests take.
        default_count: Episodes for each number of shots.
        preloads: Whether to encode the whole cohort first, so that bad inputs are named before any episode.
        absent: What an answer holds for an output that its method lacks.
        cohort: The labelled rows. Trials are rows of it.
        methods: The learners and estimators, once `compared` or the folds have been given them.
        protocol, notes, settings: What the report will say of how it went.
        results: The report's rows so far, by the field of `Report` that holds them.
    """

    methods: Methods
    title: str
    wording: ClassVar[Wording]
    options: ClassVar[tuple[str, ...]] = ()
    default_count, preloads, absent = 200, True, 0.0

    def __init__(self, given: Cohort, request: Request) -> None:
        self.given, self.cohort, self.request, self.train_on = given, measurable(given), request, request.train_on
        self.count = self.default_count if request.count is None else request.count
        self.has_baselines = request.baselines
        bare = len(given) - len(self.cohort)
        self.protocol, self.notes = "", [f"{counted(bare, 'unlabelled row')} took no part."] if bare else []
        self.breakdowns = Breakdowns(by=group_columns(self.cohort, request.by), prevalence=request.prevalence)
        self.settings: dict[str, Any] = {
            "columns": dict(given.reading.columns),
            "prevalence": request.prevalence,
            "subgroups": self.breakdowns.by,
        }
        self.results: dict[str, Any] = defaultdict(list)

    def compared(self, methods: Methods) -> Report:
        """The report on these methods' answers to the same episodes."""
        self.methods = methods
        self.plan()
        self.train()
        trials = self.run()
        self.describe(trials)
        self.note_methods(trials)
        by_shots: dict[int | str, list[Trial]] = defaultdict(list)
        for trial in sorted(trials, key=attrgetter("shots")):
            by_shots[trial.shots].append(trial)
        if len(by_shots) > 1 and len(self.samplers) == 1:
            by_shots[ANY_SHOTS] = trials
            self.notes.append(f'The shots vary. The figures for "{ANY_SHOTS}" are over all {len(trials):,} episodes.')
        for shots, some in by_shots.items():
            figures = self.figures(some)
            for name in figures.answers:
                self.record(figures, name, shots)
        return self.report(Report, self.methods.described())

    # Getting ready

    def plan(self) -> None:
        """Choose the episodes, and so refuse a request that does not fit the data before any long work."""
        self.samplers = [self.request.episodes] if self.request.episodes else self.default_samplers()

    def train(self) -> None:
        """Refuse learners that have seen the cohort, and train those that are untrained, if there is data for that."""
        for name, learner in self.methods.each:
            self.notes += refuse_seen(learner.fingerprints, self.cohort, name)
        if self.train_on is not None and not self.methods.trained:
            refuse_seen(Fingerprints.of(self.train_on.labelled()), self.cohort, "train_on")
            self.methods = self.methods.trained_on(self.train_on, self.request.seed)

    def set_up(self) -> None:
        """Set up the untrained learners once, and encode the cohort if the task `preloads`."""
        for name, learner in self.methods.each:
            learner.set_target(self.cohort)
            if learner.prior.named and (met := sorted(set(learner.known) & set(self.cohort.classes))):
                self.notes.append(f'"{name}" met these classes in training: {listed(met)}.')
            if learner.width or not learner.resolve_encoder(self.cohort).fits_on_support:
                with initialising(learner, self.request.seed):
                    learner.setup(self.cohort)
                if self.preloads:
                    distributed.preload(learner.encoder, self.cohort)

    def default_samplers(self) -> Sequence[Episodes]:
        """The episodes for each number of shots."""
        return self.drawn(self.cohort, self.request.shots or [None])

    def drawn(self, cohort: Cohort, shots: Sequence[int | None]) -> list[Episodes]:
        """The usual episodes of these shots. The most are tried first, so that a refusal names what does fit."""
        options = {
            "ways": self.request.ways,
            "queries": self.request.queries,
            "count": self.count,
            "seed": self.request.seed,
        }
        return [usual_episodes(cohort, options | {"shots": each}) for each in shots[::-1]][::-1]

    def trials(self, samplers: Sequence[Episodes], task: str = "") -> list[Trial]:
        """The samplers' episodes. Their cohorts must have been taken from this one, or this one from theirs."""
        positions = np.zeros(len(self.cohort.source), np.intp)
        positions[self.cohort.rows] = np.arange(len(self.cohort))
        trials = []
        for episodes in samplers:
            self.settings |= {"episodes": len(episodes), "seed": episodes.seed, "most queries": episodes.queries}
            for number in range(len(episodes)):
                support, query = (positions[episodes.cohort.rows[rows]] for rows in episodes.choose(number))
                calibrated = self.request.calibration and number < _CALIBRATED
                trials.append(
                    Trial(self.shots_in(support), support, query, task, calibrated, number, self.request.seed)
                )
        return trials

    def shots_in(self, support: np.ndarray) -> int:
        return len(support)

    # Collecting answers

    def run(self) -> list[Trial]:
        """The trials, with every method's answers."""
        self.set_up()
        return self.answered(self.trials(self.samplers))

    def answered(self, trials: list[Trial]) -> list[Trial]:
        return answered(trials, self.ask)

    def ask(self, trial: Trial) -> Named:
        """Every method's answers to one trial."""
        predictors = []
        for name, learner in self.methods.each:
            with repeatable(learner, trial.seed):
                predictors.append(predictor := self.adapted(learner, trial))
                answers = self.answers(predictor, self.cohort.take(trial.query), trial)
            yield name, answers
        yield from self.others_answers(TrialInputs(self.cohort, trial, predictors[0].learner))

    def adapted(self, learner: Learner, trial: Trial) -> Predictor:
        support = self.support_of(trial)
        return adapt(
            support, learner, keep_known=self.keeps_known(learner), new_classes=support.classes, seed=trial.seed
        )

    def keeps_known(self, learner: Learner) -> bool | None:
        """The `keep_known` with which the learner is adapted."""
        return bool(learner.known) and learner.target.keeps_known

    def support_of(self, trial: Trial) -> Cohort:
        return self.cohort.take(trial.support)

    @abstractmethod
    def answers(self, predictor: Any, queries: Cohort, trial: Trial) -> Answers:
        """The answers of a predictor, which is of the class for such labels, to the trial's queries."""

    @abstractmethod
    def baselines(self, inputs: TrialInputs) -> Named:
        """The answers of plain methods."""

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        """The answers of a scikit-learn estimator, from the vectors `[n, d]` of both sides."""
        raise InputError(f"A scikit-learn estimator cannot take this test ({self.title.lower()}). Leave it out.")

    def others_answers(self, inputs: TrialInputs) -> Named:
        """The answers of the estimators, which get the first learner's vectors, and of the baselines."""
        for name, seeds in self.methods.estimators.items():
            examples, queries = inputs.learned
            for number, estimator in enumerate(seeds):
                try:
                    with seeded(inputs.trial.seed, number):  # With no random_state, it draws from NumPy's generator.
                        answers = self.estimated(estimator, examples, inputs.support, queries)
                except InputError:
                    raise
                except ValueError as error:
                    count = counted(len(examples), "example")
                    raise InputError(
                        f'"{name}" fails on {count}: {error} Change its settings, or the shots.'
                    ) from error
                yield name, answers
        if self.has_baselines:
            yield from self.baselines(inputs)

    def respell(self, known: Sequence[str], rename: Mapping[str, str]) -> None:
        """Have the cohort's classes or findings spelled as the known ones are."""
        self.cohort = self.cohort.with_column("label", respelled(self.cohort, known, rename))

    # Measuring them

    def measure(self, answers: Answers, labels: np.ndarray) -> Parts:
        """What each query adds to each metric."""
        raise NotImplementedError

    def figures(self, trials: list[Trial]) -> Figures:
        """The figures of trials that are averaged together."""
        return Measures(self.cohort, trials, self.breakdowns, self.wording, self.measure)

    def diagnostics(self, figures: Any, name: str) -> dict[str, list[Row]]:
        """A learner's further results, by the field of `Report` that holds them."""
        return {}

    def real_weights(self) -> Floats:
        """How much each row of the cohort counts in a validation."""
        return np.ones(len(self.cohort))

    def describe(self, trials: list[Trial]) -> None:
        """Note what the report will say of these episodes."""
        asked = self.cohort.take(np.concatenate([trial.query for trial in trials]))
        if unused := sorted(set(self.cohort.classes) - set(asked.classes)):
            self.notes.append(
                f"These classes were in no episode, having too few patients or by chance: {listed(unused)}."
            )

    def note_methods(self, trials: list[Trial]) -> None:
        """Note which of the trials' methods are baselines, and what those got. Draw any overlays that were asked."""
        self.breakdowns.baselines = others = [name for name in trials[0].answers if name not in self.methods.learners]
        if ON_LEARNED in others and len(self.methods.learners) > 1:
            self.notes.append(f'The learner\'s vectors are those of "{self.methods.each[0][0]}".')
        if NEAREST in others:
            plain = next(name for name in others if name.startswith(LOGISTIC)).removeprefix(LOGISTIC)
            self.notes.append(f"The nearest mean got {plain}.")
        for trial in trials[::-1][: self.request.overlays]:
            predictor = self.adapted(self.methods.first, trial)
            self.results["overlays"].append(overlay(predictor, self.cohort.take(trial.query[:1])))

    def record(self, figures: Figures, name: str, shots: int | str, validation: Validation | None = None) -> None:
        """Add one method's results to the report."""
        found = {"figures": figures.table(name, *validation.figures() if validation else ())}
        if name not in self.breakdowns.baselines or name in self.methods.estimators:
            found |= self.diagnostics(figures, name) | {"curves": validation.curves() if validation else []}
        for field, rows in found.items():
            self.results[field] += [{"learner": name, "shots": shots} | row for row in rows]
        if shots != ANY_SHOTS:
            self.results["episodes"] += figures.episode_rows(name, shots)

    def report(self, kind: type[Report], learners: dict[str, list[Row]]) -> Report:
        return kind(
            self.title,
            protocol=self.protocol,
            learners=learners,
            data=_counts(self.cohort),
            settings={name: value for name, value in self.settings.items() if value not in ({}, [])},
            notes=list(dict.fromkeys(self.notes)),
            wording=self.wording,
            **self.results,
        )


def decided(predictor: ProbabilityPredictor, scores: Tensor, threshold: Mapping[str, float]) -> Answers:
    """The probabilities for these scores, and what `predict` calls them. NaN scores get no answer."""
    probabilities = predictor.probabilities(scores.nan_to_num())
    called = predictor.decided(probabilities, predictor.thresholds(threshold=threshold)) & ~scores.isnan()
    return Answers(predictor.classes, probabilities.numpy(), True, called.numpy())


def _counts(cohort: Cohort) -> dict[str, Any]:
    """The samples and patients of a cohort: in all, by class or finding, and by site."""
    patients = cohort.column("patient")
    counts = {
        "kind": cohort.kind,
        "label_type": cohort.label_type,
        "samples": len(cohort),
        "patients": patients.nunique(),
    }
    outputs = cohort.labelling.exploded(cohort.column("label"))
    for key, names in ("classes", outputs), ("sites", cohort.column("site")):
        groups = patients[names.index].groupby(names.to_numpy())
        counts[key] = groups.agg(samples="size", patients="nunique").to_dict("index")
    return counts
