"""The ways to test learners on classes. Each draws episodes, and collects every method's answers to them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.evaluation.embedded import EmbeddedTrials, answers_of
from metamed.evaluation.methods import Learners, are_trained, each_of, known_to_all, trained_on
from metamed.evaluation.tasks import baselines
from metamed.evaluation.trials import Answers, Trial, answered
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.samplers.base import Episodes
from tasksets.samplers.choice import usual_episodes
from tasksets.samplers.classes import ClassEpisodes
from tasksets.samplers.sites import SiteEpisodes

_CALIBRATED = 40  # Calibration costs five more adaptations, so only this many episodes of each kind get it.


@dataclass(frozen=True)
class Draws:
    """What was asked of the episodes. `shots` is None for the default."""

    ways: int | None
    shots: Sequence[int] | None
    queries: int | None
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
        options: dict[str, Any] = {
            "ways": self.ways,
            "queries": self.queries or 15,
            "count": self.count,
            "seed": self.seed,
        }
        return [ClassEpisodes(cohort, shots=each, **options) for each in sorted(shots, reverse=True)][::-1]

    def of_other_labels(self, cohort: Cohort) -> list[Episodes]:
        options = {"ways": self.ways, "queries": self.queries, "count": self.count, "seed": self.seed}
        by_shots = [options | {"shots": each} for each in self.shots or ()]
        return [usual_episodes(cohort, each) for each in by_shots or [options]]

    def of_site(self, site: Cohort) -> list[ClassEpisodes]:
        """Empty if the site lacks two classes with enough patients. All shots use the same classes."""
        shots = self.shots or (1, 5)
        try:
            widest = SiteEpisodes(site, shots=max(shots), queries=self.queries or 15, count=self.count, seed=self.seed)
        except InputError:
            return []
        site = site.take(~site.column("label").isin(widest.left_out))
        return [widest.over(site, shots=each, ways=self.ways and min(self.ways, len(site.classes))) for each in shots]


def _trials(cohort: Cohort, samplers: Iterable[ClassEpisodes], draws: Draws, task: str = "") -> list[Trial]:
    """Each episode as rows of `cohort`, which the samplers' cohorts were taken from."""
    places = np.zeros(len(cohort.source), np.intp)
    places[cohort.rows] = np.arange(len(cohort))
    return [
        Trial(
            episodes.shots[1],
            places[support.cohort.rows],
            places[query.cohort.rows],
            task,
            draws.calibration and index < _CALIBRATED,
        )
        for episodes in samplers
        for index, (support, query) in enumerate(episodes)
    ]


def _rehearsals(
    cohort: Cohort, trials: list[Trial], learners: Learners, keep_known: bool, draws: Draws
) -> list[tuple[str, EmbeddedTrials]]:
    return [
        (name, EmbeddedTrials(each, cohort, trials, keep_known, draws.transductive)) for name, each in each_of(learners)
    ]


def new_classes(
    cohort: Cohort, samplers: list[ClassEpisodes], learners: Learners, draws: Draws, plain: bool
) -> list[Trial]:
    labels, sites = cohort.column("label").to_numpy(str), cohort.column("site").fillna("").to_numpy(str)
    trials, confounded = _trials(cohort, samplers, draws), cohort.column("site").nunique() > 1
    rehearsals = _rehearsals(cohort, trials, learners, False, draws)

    def ask(trial: Trial) -> Iterator[tuple[str, Answers]]:
        yield from ((name, each.answers(trial)) for name, each in rehearsals)
        if plain:
            sides, first = [cohort.take(trial.support), cohort.take(trial.query)], rehearsals[0][1].learner
            first = first if first.width else adapt(sides[0], first, keep_known=False).learner
            examples, asked = (baselines.plain_features(first, first.encoder.prepare(side)) for side in sides)
            yield from baselines.plain_answers(examples, labels[trial.support], asked).items()
        if plain and confounded:
            yield baselines.SITE, baselines.site_answers(trial, labels, sites)

    return answered(trials, ask)


def added_classes(
    cohort: Cohort, samplers: list[ClassEpisodes], learners: Learners, known: Sequence[str], draws: Draws
) -> list[Trial]:
    """The support set has the new classes alone, and the queries have all."""
    labels = cohort.column("label").to_numpy(str)
    if np.isin(labels, known).all() or not np.isin(labels, known).any():
        raise InputError(
            f"keep_known=True needs new patients of the known classes ({listed(known)}) and of a new class too. "
            "Evaluate on a cohort that has both."
        )
    trials = _trials(cohort, [each.over(each.cohort, ways=len(each.cohort.classes)) for each in samplers], draws)
    for trial in trials:
        trial.support = trial.support[~np.isin(labels[trial.support], known)]
    rehearsals = _rehearsals(cohort, trials, learners, True, draws)
    return answered(trials, lambda trial: ((name, each.answers(trial)) for name, each in rehearsals))


def new_sites(
    cohort: Cohort, learners: Learners, draws: Draws, seen: Cohort | None, training: dict[str, Any], notes: list[str]
) -> tuple[list[Trial], Learners]:
    """The trials, and every learner that took part in them. `seen` is what trained learners were trained on."""
    trained, sites = all(are_trained(learners)), sorted(cohort.column("site").dropna().unique())
    if trained != any(are_trained(learners)) or len(sites) < (1 if trained else 2):
        raise InputError(
            "new_site needs untrained learners and a cohort of 2 or more sites, or trained learners and a site that "
            "is new to them. Name the site column with site=, and give learners of one kind."
        )
    plans = {}
    for site in sites:
        rest, here = cohort.split(sites=[site])
        known = known_to_all(learners) if trained else rest.classes
        if samplers := draws.of_site(here.take(here.column("label").isin(known))):
            plans[site] = rest, samplers
        else:
            notes.append(f'Site "{site}" was not tested: it lacks two known classes with enough patients.')
    if not plans:
        raise InputError("No site has two known classes with enough patients for these shots. Use fewer shots.")
    trials: list[Trial] = []
    used: Learners = {name: [] for name in learners}
    for site, (rest, samplers) in plans.items():
        ready = trained_on(learners, rest, draws.seed, training)
        trials += _new_site(cohort, site, samplers, ready, seen if trained else rest, draws)
        used = {name: used[name] + ready[name] for name in learners}
    return trials, learners if trained else used


def _new_site(
    cohort: Cohort, name: str, samplers: list[ClassEpisodes], learners: Learners, rest: Cohort | None, draws: Draws
) -> list[Trial]:
    """`rest` is what the learners were trained on, if it is at hand."""
    first, labels = each_of(learners)[0][1], cohort.column("label").to_numpy(str)
    here, trials = np.flatnonzero(cohort.column("site") == name), _trials(cohort, samplers, draws, name)
    unadapted = answers_of(adapt(cohort.take([]), first), first.encoder.prepare(cohort.take(here)), True)
    pooled = rest and baselines.Pooled(first, rest, cohort.take(here))
    rehearsals, alone = (
        _rehearsals(cohort, trials, learners, True, draws),
        EmbeddedTrials(first, cohort, trials, False, False),
    )

    def ask(trial: Trial) -> Iterator[tuple[str, Answers]]:
        yield from ((method, each.answers(trial)) for method, each in rehearsals)
        examples, asked = here.searchsorted(trial.support), here.searchsorted(trial.query)
        yield baselines.UNADAPTED, Answers(unadapted.classes, unadapted.chances[asked])
        yield baselines.ALONE, alone.answers(replace(trial, calibrated=False))
        if pooled:
            yield baselines.POOLED, pooled.answers(examples, labels[trial.support], asked)

    return answered(trials, ask)
