"""The ways to put learners to the test. Each draws episodes, and collects every method's answers to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from metamed.adaptation.predictor import Predictor
from metamed.adaptation.verb import adapt
from metamed.evaluation import baselines
from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.errors import InputError, listed
from tasksets.samplers.classes import ClassEpisodes
from tasksets.samplers.sites import SiteEpisodes

Learners = Mapping[str, Sequence[Learner]]
_CALIBRATED = 40  # Calibration costs five more adaptations, so only this many episodes of each kind get it.


@dataclass(frozen=True)
class Draws:
    """What was asked of the episodes. `shots` is None for the default."""

    ways: int | None
    shots: Sequence[int] | None
    queries: int
    count: int
    seed: int
    transductive: bool = False
    calibration: bool = True

    def of_classes(self, cohort: Cohort) -> list[ClassEpisodes]:
        """One sampler for each number of shots. A request that does not fit is refused here, before any long work."""
        shots = self.shots
        if shots is None:
            fitting = ClassEpisodes(cohort)
            cohort, shots = cohort.take(~cohort.column("label").isin(fitting.left_out)), sorted({1, fitting.shots[1]})
        options: dict[str, Any] = {"ways": self.ways, "queries": self.queries, "count": self.count, "seed": self.seed}
        return [ClassEpisodes(cohort, shots=each, **options) for each in sorted(shots, reverse=True)][::-1]

    def of_site(self, site: Cohort) -> list[ClassEpisodes]:
        """Empty if the site lacks two classes with enough patients. All shots use the same classes."""
        shots = self.shots or (1, 5)
        try:
            widest = SiteEpisodes(site, shots=max(shots), queries=self.queries, count=self.count, seed=self.seed)
        except InputError:
            return []
        site = site.take(~site.column("label").isin(widest.left_out))
        return [widest.over(site, shots=each, ways=self.ways and min(self.ways, len(site.classes))) for each in shots]


def answers_of(predictor: Predictor, queries: Cohort, calibrated: bool) -> Answers:
    scores = predictor.score_prepared(predictor.learner.encoder.prepare(queries))
    chances = predictor.chances(scores) if calibrated else scores.double().softmax(dim=1)
    return Answers(predictor.classes, chances.numpy(), calibrated)


def _trials(
    cohort: Cohort, samplers: Iterable[ClassEpisodes], draws: Draws, task: str = ""
) -> Iterator[tuple[Trial, bool]]:
    """Each episode as rows of `cohort`, which the samplers' cohorts were taken from, and whether to calibrate on it."""
    places = np.zeros(len(cohort.source), np.intp)
    places[cohort.rows] = np.arange(len(cohort))
    for episodes in samplers:
        shown = tqdm(episodes, f"Evaluating {task} {episodes.shots[1]}-shot", unit="episode", disable=None, leave=False)
        for index, (support, query) in enumerate(shown):
            yield (
                Trial(episodes.shots[1], places[support.cohort.rows], places[query.cohort.rows], task),
                draws.calibration and index < _CALIBRATED,
            )


def new_classes(
    cohort: Cohort, samplers: list[ClassEpisodes], learners: Learners, draws: Draws, plain: bool
) -> Iterator[Trial]:
    labels, rng = cohort.column("label").to_numpy(str), np.random.default_rng(draws.seed)
    sites = cohort.column("site").fillna("").to_numpy(str)
    for trial, calibrated in _trials(cohort, samplers, draws):
        support, queries = cohort.take(trial.support), cohort.take(trial.query)
        pool = queries.without_labels() if draws.transductive else None
        predictors = [
            (name, adapt(support, learner, keep_known=False, unlabelled=pool))
            for name, seeds in learners.items()
            for learner in seeds
        ]
        for name, predictor in predictors:
            trial.add(name, answers_of(predictor, queries, calibrated))
        if plain:
            first = predictors[0][1].learner
            examples, asked = (baselines.plain_features(first, first.encoder.prepare(c)) for c in (support, queries))
            for name, answers in baselines.plain_answers(examples, labels[trial.support], asked).items():
                trial.add(name, answers)
        if plain and cohort.column("site").nunique() > 1:
            trial.add(baselines.SITE, baselines.site_answers(trial, labels, sites, rng))
        yield trial


def added_classes(
    cohort: Cohort, samplers: list[ClassEpisodes], learners: Learners, known: Sequence[str], draws: Draws
) -> Iterator[Trial]:
    """The support set has the new classes alone, and the queries have all."""
    labels = cohort.column("label").to_numpy(str)
    if np.isin(labels, known).all() or not np.isin(labels, known).any():
        raise InputError(
            f"keep_known=True needs new patients of the known classes ({listed(known)}) and of a new class too. "
            "Evaluate on a cohort that has both."
        )
    samplers = [each.over(each.cohort, ways=len(each.cohort.classes)) for each in samplers]
    for trial, calibrated in _trials(cohort, samplers, draws):
        trial.support = trial.support[~np.isin(labels[trial.support], known)]
        for name, seeds in learners.items():
            for learner in seeds:
                predictor = adapt(cohort.take(trial.support), learner, keep_known=True)
                trial.add(name, answers_of(predictor, cohort.take(trial.query), calibrated))
        yield trial


def new_site(
    cohort: Cohort, name: str, samplers: list[ClassEpisodes], learners: Learners, rest: Cohort | None, draws: Draws
) -> Iterator[Trial]:
    """`rest` is what the learners were trained on, if it is at hand."""
    first, labels = next(iter(learners.values()))[0], cohort.column("label").to_numpy(str)
    here = np.flatnonzero(cohort.column("site") == name)
    unadapted = answers_of(adapt(cohort.take([]), first), cohort.take(here), True)
    pooled = rest and baselines.Pooled(first, rest, cohort.take(here))
    for trial, calibrated in _trials(cohort, samplers, draws, name):
        support, queries = cohort.take(trial.support), cohort.take(trial.query)
        pool = queries.without_labels() if draws.transductive else None
        for method, seeds in learners.items():
            for learner in seeds:
                trial.add(
                    method, answers_of(adapt(support, learner, keep_known=True, unlabelled=pool), queries, calibrated)
                )
        examples, asked = here.searchsorted(trial.support), here.searchsorted(trial.query)
        trial.add(baselines.UNADAPTED, Answers(unadapted.classes, unadapted.chances[asked]))
        trial.add(baselines.ALONE, answers_of(adapt(support, first, keep_known=False), queries, False))
        if pooled:
            trial.add(baselines.POOLED, pooled.answers(examples, labels[trial.support], asked))
        yield trial


def as_it_is(cohort: Cohort, predictor: Predictor) -> Trial:
    trial = Trial(min(predictor.shots.values()), np.empty(0, np.intp), np.arange(len(cohort)))
    trial.add("predictor", Answers(predictor.classes, predictor.predict_proba(cohort), True))
    return trial
