"""What every test offers, and the steps that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from metamed.adaptation.adapt import adapt
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.spelling import respelled
from metamed.core.randomness import seeded
from metamed.evaluation import estimators
from metamed.evaluation.guards import group_columns, measurable
from metamed.evaluation.methods import Methods
from metamed.evaluation.report.figures import Breakdowns, Figures
from metamed.evaluation.report.intervals import Floats
from metamed.evaluation.report.measures import Measures
from metamed.evaluation.report.metrics import Wording
from metamed.evaluation.report.report import Report
from metamed.evaluation.request import Request
from metamed.evaluation.trials import Answers, Trial, answered
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes

Named = Iterator[tuple[str, Answers]]
Shown = Iterable[tuple[Predictor, Cohort]]  # Predictors, each with one query.


class Task(ABC):
    """One evaluation. `plan` checks it against the data, `run` collects the answers, and `report` measures them.

    Attributes:
        options: Which it takes of the keywords of `evaluate` that not all tests take.
        default_count: Episodes for each number of shots.
        preloads: Whether to encode the whole cohort first, so that bad inputs are named before any episode.
        cohort: The labelled rows. Trials are rows of it.
        notes, settings: What the report will say of how it went.
    """

    title: str
    wording: ClassVar[Wording]
    options: ClassVar[tuple[str, ...]] = ()
    default_count, preloads = 200, True

    def __init__(self, given: Cohort, request: Request) -> None:
        self.cohort, self.request = measurable(given), request
        self.count = self.default_count if request.count is None else request.count
        bare = len(given) - len(self.cohort)
        self.notes = [f"{counted(bare, 'unlabelled row')} took no part."] if bare else []
        self.settings: dict[str, Any] = {"columns": dict(given.reading.columns), "prevalence": request.prevalence}
        columns = group_columns(self.cohort, request.by)
        self.breakdowns = Breakdowns(by=columns, prevalence=request.prevalence, thresholds=request.threshold)

    def plan(self, methods: Methods, train_on: Cohort | None) -> Cohort | None:
        """Refuse a request that does not fit the data, before any long work. Returns what is left to train on."""
        self.samplers = [self.request.episodes] if self.request.episodes else self.default_samplers()
        return train_on

    def default_samplers(self) -> Sequence[Episodes]:
        """One for each number of shots."""
        asked = self.request
        options = {"ways": asked.ways, "queries": asked.queries, "count": self.count, "seed": asked.seed}
        by_shots = [options | {"shots": shots} for shots in asked.shots or ()]
        return [usual_episodes(self.cohort, each) for each in by_shots or [options]]

    def run(self, methods: Methods, train_on: Cohort | None) -> tuple[list[Trial], Methods]:
        """The trials with every method's answers, and the methods that gave them."""
        self.notes += methods.set_up(self.cohort, self.request.seed, self.preloads)

        def ask(trial: Trial) -> Named:
            support, queries = self.support_of(trial), self.cohort.take(trial.query)
            predictors = []
            for name, learner in methods.each:
                with seeded(trial.seed):
                    predictors.append(predictor := _adapted(learner, support, trial.seed))
                    answers = self.answers(predictor, queries, self.outputs(predictors[0], support))
                yield name, answers
            yield from self.outside_answers(methods, predictors[0].learner, support, queries, trial)
            if self.request.baselines:
                yield from self.baselines(predictors[0], support, queries)

        return answered(self.trials(self.samplers), ask), methods

    def trials(self, samplers: Sequence[Episodes], task: str = "") -> list[Trial]:
        """The samplers' episodes. Their cohorts must have been taken from this one, or this one from theirs."""
        places = np.zeros(len(self.cohort.source), np.intp)
        places[self.cohort.rows] = np.arange(len(self.cohort))
        trials = []
        for episodes in samplers:
            self.settings |= {"episodes": len(episodes), "seed": episodes.seed, "most queries": episodes.queries}
            for number in range(len(episodes)):
                support, query = (places[episodes.cohort.rows[rows]] for rows in episodes.choose(number))
                shots = self.shots_in(support)
                trials.append(Trial(shots, support, query, task, number=number, base_seed=self.request.seed))
        return trials

    def shots_in(self, support: np.ndarray) -> int:
        return len(support)

    def support_of(self, trial: Trial) -> Cohort:
        return self.cohort.take(trial.support)

    def outputs(self, predictor: Predictor, support: Cohort) -> list[str]:
        """Those that are measured in a trial."""
        return predictor.classes

    @abstractmethod
    def answers(self, predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers: ...

    def baselines(self, first: Predictor, support: Cohort, queries: Cohort) -> Named:
        """The answers of plain methods, given the first learner's predictor."""
        return iter(())

    def estimated(self, estimator: Any, examples: np.ndarray, support: Cohort, queries: np.ndarray) -> Answers:
        """The answers of a scikit-learn estimator, from the vectors `[n, d]` of both sides."""
        raise InputError(f"A scikit-learn estimator cannot take this test ({self.title.lower()}). Leave it out.")

    def outside_answers(
        self, methods: Methods, first: Learner, support: Cohort, queries: Cohort, trial: Trial
    ) -> Named:
        """The estimators' answers, from the first learner's vectors."""
        if not methods.estimators:
            return
        with torch.no_grad():
            examples, asked = (first.embed(side).cpu().double().numpy() for side in (support, queries))
        for name, seeds in methods.estimators.items():
            for number, estimator in enumerate(seeds):
                try:
                    with seeded(trial.seed, number):
                        answers = self.estimated(estimator, examples, support, asked)
                except InputError:
                    raise
                except ValueError as error:
                    raise estimators.failure(name, len(support), error) from error
                yield name, answers

    def respell(self, known: Sequence[str], rename: Mapping[str, str]) -> None:
        """Have the cohort's classes or findings spelled as the known ones are."""
        self.cohort = self.cohort.with_column("label", respelled(self.cohort, known, rename))

    def check_predictor(self, predictor: Predictor) -> None:
        """Refuse or note what a predictor cannot be asked."""
        for name in sorted(set(self.cohort.classes) - set(predictor.classes)):
            self.notes.append(f'The predictor does not know the {self.wording.output} "{name}".')

    def measure(self, answers: Answers, labels: np.ndarray) -> dict[str, list[Floats]]:
        """By metric, what each query adds to it for each output: one or more parts `[queries, outputs]` to average."""
        raise NotImplementedError

    def figures(self, trials: list[Trial], breakdowns: Breakdowns) -> Figures | Measures:
        """Of trials that have the same shots."""
        return Measures(self.cohort, trials, breakdowns.baselines, self.wording, self.measure)

    def overlays(self, shown: Shown) -> list[str]:
        """Pictures of answers for the page, as data URLs."""
        return []

    def compared(self, trials: list[Trial], methods: Methods) -> Report:
        """The report on what `run` returned."""
        asked = self.cohort.take(np.concatenate([trial.query for trial in trials]))
        if unused := sorted(set(self.cohort.classes) - set(asked.classes)):
            self.notes.append(
                f"These classes were in no episode, having too few patients or by chance: {listed(unused)}."
            )
        others = [name for name in trials[0].answers if name not in methods.learners]
        self.breakdowns = replace(self.breakdowns, baselines=others)
        shown = (
            (_adapted(methods.first, self.support_of(trial), trial.seed), self.cohort.take(trial.query[:1]))
            for trial in reversed(trials)
        )
        return self.report(self.title, trials, methods.described(), shown)

    def report(self, title: str, trials: list[Trial], learners: dict[str, list[Any]], shown: Shown) -> Report:
        by_shots = {
            shots: self.figures([trial for trial in trials if trial.shots == shots], self.breakdowns)
            for shots in sorted({trial.shots for trial in trials})
        }
        report = Report.of(title, self.cohort, self.wording, by_shots, learners, self.settings, self.notes)
        return replace(report, overlays=self.overlays(shown))


def _adapted(learner: Learner, support: Cohort, seed: int) -> Predictor:
    keep_known = bool(learner.known) and learner.target.keeps_known
    return adapt(support, learner, keep_known=keep_known, new_classes=support.classes, seed=seed)
