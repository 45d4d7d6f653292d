"""Testing on known classes at a new site."""

from dataclasses import replace

import numpy as np

from metamed.adaptation.adapt import adapt
from metamed.evaluation import baselines
from metamed.evaluation.embedded import EmbeddedTrials, answers_of
from metamed.evaluation.tasks.base import Named
from metamed.evaluation.tasks.classes import NewClasses
from metamed.evaluation.trials import Answers, Trial, answered
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.samplers.base import Episodes
from tasksets.samplers.sites import SiteEpisodes


class NewSites(NewClasses):
    """Learners adapt to each site in turn. Untrained ones are first trained on the other sites."""

    title = "A new site"

    def plan(self) -> None:
        self.has_baselines = False  # It has others than the usual ones.
        self.respell(self.methods.known_to_any, {})
        super().plan()

    def default_samplers(self) -> list[Episodes]:
        return []  # Each site's depend on the classes that training will know.

    def run(self) -> list[Trial]:
        methods, sites = self.methods, sorted(self.cohort.column("site").dropna().unique())
        trained = methods.trained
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
            self.methods = methods.trained_on(rest, self.request.seed)
            used.append(self.methods.learners)
            trials += (own := self.answered(self.trials(samplers, site)))
            if self.request.baselines:
                self._add_baselines(site, own, self.train_on if trained else rest)
        if not trained:  # The report tells of each site's training.
            self.methods.learners = {name: [seed for each in used for seed in each[name]] for name in methods.learners}
        return trials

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
        return widest.over(widest.usable, ways=asked.ways and min(asked.ways, len(widest.usable.classes)))

    def _add_baselines(self, site: str, trials: list[Trial], rest: Cohort | None) -> None:
        """Answer in the plain ways to serve a site: not adapting, using its examples alone, and retraining on all.

        `rest` is what the learners were trained on, if it is at hand.
        """
        first, rows = self.methods.first, np.flatnonzero(self.cohort.column("site") == site)
        here, alone = self.cohort.take(rows), EmbeddedTrials(first, self.cohort, trials)
        unadapted = answers_of(adapt(here.take([]), first), first.encoder.prepare(here), True)
        pooled = baselines.PooledRetraining(first, rest, here) if rest else None

        def ask(trial: Trial) -> Named:
            examples, asked = rows.searchsorted(trial.support), rows.searchsorted(trial.query)
            yield baselines.UNADAPTED, Answers(unadapted.classes, unadapted.values[asked])
            yield baselines.ALONE, alone.answers(replace(trial, calibrated=False))
            if pooled:
                yield baselines.POOLED, pooled.answers(examples, self.labels[trial.support], asked)

        answered(trials, ask)
