"""Testing on known classes at a new site."""

from dataclasses import replace

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.evaluation import baselines
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.embedded import EmbeddedTrials, answers_of
from metamed.evaluation.methods import Methods
from metamed.evaluation.tasks.base import Named
from metamed.evaluation.tasks.classes import NewClasses
from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.samplers.base import Episodes
from tasksets.samplers.sites import SiteEpisodes


class NewSites(NewClasses):
    """Learners adapt to each site in turn. Untrained ones are first trained on the other sites."""

    title = "A new site"

    def plan(self, methods: Methods, train_on: Cohort | None) -> Cohort | None:
        self.respell(methods.known_to_any, {})
        return super().plan(methods, train_on)

    def default_samplers(self) -> list[Episodes]:
        return []  # Each site's depend on the classes that training will know.

    def run(self, methods: Methods, train_on: Cohort | None) -> tuple[list[Trial], Methods]:
        trained, sites = methods.trained, sorted(self.cohort.column("site").dropna().unique())
        if trained != any(each.trained for _, each in methods.each) or len(sites) < (1 if trained else 2):
            raise InputError(
                "new_site needs untrained learners and a cohort of 2 or more sites, or trained learners and a site "
                "that is new to them. Name the site column with site=, and give learners of one kind."
            )
        shots, plans = self.request.shots or (1, 5), {}
        for site in sites:
            rest, here = self.cohort.split(sites=[site])
            here = here.take(here.column("label").isin(methods.known_to_all if trained else rest.classes))
            if samplers := [found for each in shots if (found := self._sampler(site, here, each))]:
                plans[site] = rest, samplers
        if set(shots) - {each.shots[1] for _, samplers in plans.values() for each in samplers}:
            raise InputError("No site has two known classes with enough patients for these shots. Use fewer shots.")
        trials, used = [], []
        for site, (rest, samplers) in plans.items():
            used.append(ready := methods.trained_on(rest, self.request.seed))
            trials += self._at(site, samplers, ready, train_on if trained else rest)
        learners = {name: [each for ready in used for each in ready.learners[name]] for name in methods.learners}
        return trials, methods if trained else replace(methods, learners=learners)

    def _sampler(self, site: str, here: Cohort, shots: int) -> Episodes | None:
        """Episodes of all the classes that the site has enough patients of, whatever other shots were asked for."""
        asked = self.request
        try:
            widest = SiteEpisodes(here, shots=shots, queries=asked.queries or 15, count=self.count, seed=asked.seed)
        except InputError:
            self.notes.append(
                f'Site "{site}" was not tested with {counted(shots, "shot")}: it lacks two known classes with enough '
                "patients."
            )
            return None
        here = here.take(~here.column("label").isin(widest.left_out))
        return widest.over(here, ways=asked.ways and min(asked.ways, len(here.classes)))

    def _at(self, site: str, samplers: list[Episodes], methods: Methods, rest: Cohort | None) -> list[Trial]:
        """One site's trials, with their answers. `rest` is what the learners were trained on, if it is at hand."""
        trials = self.trials(samplers, site)
        if self.request.baselines:
            self._baselines = _SiteBaselines(self.cohort, site, methods.first, trials, rest)
        return self.answered(methods, trials, keep_known=True)

    def baselines(self, inputs: TrialInputs) -> Named:
        return self._baselines.answers(inputs.trial, self.labels[inputs.trial.support])


class _SiteBaselines:
    """The plain ways to serve one site: not adapting, using its examples alone, and retraining on everything."""

    def __init__(self, cohort: Cohort, site: str, first: Learner, trials: list[Trial], rest: Cohort | None) -> None:
        self.rows = np.flatnonzero(cohort.column("site") == site)
        here = cohort.take(self.rows)
        self.unadapted = answers_of(adapt(cohort.take([]), first), first.encoder.prepare(here), True)
        self.alone = EmbeddedTrials(first, cohort, trials)
        self.pooled = baselines.PooledRetraining(first, rest, here) if rest else None

    def answers(self, trial: Trial, labels: np.ndarray) -> Named:
        examples, asked = self.rows.searchsorted(trial.support), self.rows.searchsorted(trial.query)
        yield baselines.UNADAPTED, Answers(self.unadapted.classes, self.unadapted.values[asked])
        yield baselines.ALONE, self.alone.answers(replace(trial, calibrated=False))
        if self.pooled:
            yield baselines.POOLED, self.pooled.answers(examples, labels, asked)
