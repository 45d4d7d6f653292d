"""Learning the adaptation settings, on episodes from sites that the prior has left out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from metamed.core.modules import clone, outside_frozen
from metamed.learners.base import Learner, balanced_sample
from metamed.nn.fitted import Fitted
from metamed.scorers.site import AdaptationSettings, Site, coverage, preferences
from metamed.targets.calibration import fitted_scale
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Samples
from tasksets.samplers.sites import SiteEpisodes

_MOST_SITES, _MOST_ROWS, _EPISODES = 6, 400, 36
_FEWEST_FITTED, _MOST_FITTED_NUMBERS = 1200, 12_000_000  # Of the other sites' rows, which are fitted once a site.
_LOSS_AVERSION = 4  # A point lost at one site outweighs this many gained at another.
_WORTHWHILE = 0.003  # The gain in balanced accuracy that bolder settings must show.
_NEARLY = 0.1  # The share of the best gain that is given up for a larger penalty.
_UNMOVED = AdaptationSettings(100.0, typical=True)


@dataclass
class SiteTrial:
    """An episode at a left-out site. Its queries are all of the site's other patients."""

    cell: tuple[object, ...]  # Trials are averaged within a cell: by default, that of their site and shots.
    site: Site
    features: Tensor  # Of all the site's rows, which its trials share.
    queries: np.ndarray
    y: Tensor
    learned: Tensor
    commonest: int  # The class that makes up nearly all of the pool, or -1.

    def scores(self, candidates: list[AdaptationSettings]) -> Tensor:
        """The queries' scores under each of the candidate settings: `[queries, candidates, classes]`."""
        weights, biases = zip(*map(self.site.head, candidates), strict=True)
        scores = torch.addmm(torch.cat(biases), self.features, torch.hstack(weights))[self.queries]
        learners = scores.new_tensor([[each.learner] for each in candidates])
        return scores.view(len(self.y), len(candidates), -1) + learners * self.learned[:, None]

    def accuracies(self, candidates: list[AdaptationSettings]) -> Iterator[tuple[object, Tensor]]:
        """Balanced accuracy under each of the candidate settings, with the cell that it counts in.

        A class may be missing from a support set by chance, or because the site has none. Both are scored.
        """
        right = self.y.argmax(dim=1) == self.scores(candidates).argmax(dim=2).T
        queried = self.y.any(dim=0)
        by_class = right.to(self.y) @ (self.y / self.y.sum(dim=0).clamp(min=1))
        yield self.cell, by_class[:, queried].mean(dim=1)
        if (shown := queried & self.site.y.any(dim=0)).sum() > 1:
            yield (self.cell, "shown classes"), by_class[:, shown].mean(dim=1)


@torch.no_grad()
def learn_site_settings(learner: Learner, cohort: Cohort, seed: int) -> dict[str, dict[str, Any]]:
    """The `AdaptationSettings` for each coverage of the known classes that two or more sites could show."""
    sites = cohort.column("site").value_counts().sort_index().nlargest(_MOST_SITES).index
    if len(sites) < 2 or learner.target.prior_rows(cohort.labelled(), 1) is None:
        return {}
    by_case = defaultdict(list)
    for name in tqdm(sites, "Leaving out sites", disable=None, delay=1, leave=False):
        for trial in _trials(learner, cohort, name, seed):
            by_case[coverage(int(trial.site.y.any(dim=0).sum()), trial.y.shape[1])].append(trial)
    return {case: _choose(trials)._asdict() for case, trials in by_case.items()}


def _trials(learner: Learner, cohort: Cohort, name: str, seed: int) -> Iterator[SiteTrial]:
    rest, here = cohort.split(sites=[name])
    if len(rest.classes) < 2:
        return
    here = balanced_sample(here.take(here.column("label").isin(rest.classes)), _MOST_ROWS)
    by_shots = {}
    for shots in (1, 5):
        try:
            by_shots[shots] = SiteEpisodes(here, shots=shots, queries=1, count=_EPISODES, seed=seed)
        except InputError:  # The site is too small to teach anything.
            break
    if not by_shots:
        return
    outsider = clone(learner)
    for part in outside_frozen(outsider):
        if isinstance(part, Fitted):
            part.mute()  # What has seen this site's labels would make the prior look better there than it is.
    rest = balanced_sample(rest, max(_FEWEST_FITTED, _MOST_FITTED_NUMBERS // learner.width))
    outsider.fit_encoder(rest)
    outsider.fit_prior(rest)
    if not outsider.prior.classes:  # It keeps its training classes in a way of its own.
        return
    inputs, features = outsider.to_device(outsider.encoder.prepare(here)), outsider.embed(here)
    y = outsider.to_device(outsider.target.encode(here.column("label"), rest.classes))
    labels = y.argmax(dim=1).cpu().numpy()
    # A class with a patient or two would make the site's balanced accuracy mostly noise.
    counts = np.bincount(labels)
    scored = counts[labels] >= min(8, np.sort(counts)[-2])
    for shots, episodes in by_shots.items():
        for index, (support, _) in enumerate(episodes):
            rng = np.random.default_rng([seed, shots, index])
            rows = _thinned(support.rows, support.labels, index, rng)
            queries = np.flatnonzero(scored & ~np.isin(here.units, here.units[rows]))
            if not len(queries):
                continue
            learned, present = torch.zeros_like(y[queries]), y[rows].any(dim=0)
            if present.sum() > 1:
                state = outsider.adapt(Samples(inputs[rows], y[rows][:, present]))
                learned[:, present] = preferences(outsider.score(state, inputs[queries]))
            commonest, pooled = _pool(labels, index, rng)
            site = Site(outsider, features[rows], y[rows], features[pooled])
            yield (trial := SiteTrial((name, shots), site, features, queries, y[queries], learned, commonest))
            if shots == 1:  # The same pool, with no example at all.
                yield replace(trial, site=Site(outsider, features[:0], y[:0], site.pool), learned=0 * learned)


def _pool(labels: np.ndarray, index: int, rng: np.random.Generator) -> tuple[int, np.ndarray]:
    """A site's unlabelled rows: in any proportions, or as at a referral centre nearly all of the class returned."""
    counts = np.bincount(labels)
    proportions, commonest = rng.dirichlet(np.ones(len(counts))), -1
    if index % 3:
        commonest = int(rng.choice(np.flatnonzero(counts >= np.median(counts[counts > 0]) / 4)))
        proportions = 0.05 * proportions + 0.95 * (np.arange(len(counts)) == commonest)
    probabilities = (proportions / counts.clip(1))[labels]
    return commonest, np.unique(rng.choice(len(labels), 100, p=probabilities / probabilities.sum()))


def _thinned(rows: np.ndarray, labels: np.ndarray, index: int, rng: np.random.Generator) -> np.ndarray:
    """In turn: all of the site's classes, all in unequal numbers, one class, and any number of classes, even none."""
    ways = labels.max() + 1
    if index % 4 == 1:
        return rows[(np.diff(labels, prepend=-1) > 0) | (rng.random(len(rows)) < rng.random(ways)[labels])]
    return rows[labels < (ways, None, 1, rng.integers(ways))[index % 4]]


def _choose(trials: list[SiteTrial]) -> AdaptationSettings:
    grid = product([30.0, 10.0, 3.0, 1.0, 0.3], [0.0, 0.3], [True, False])
    settings = _best(trials, [_UNMOVED, *(AdaptationSettings(*each) for each in grid)], _UNMOVED)
    settings = _best(trials, [settings._replace(learner=weight) for weight in (0.0, 0.1, 0.3)], _UNMOVED)
    some = trials[:: len(trials) // 12 + 1]
    scale = np.median([fitted_scale(each.scores([settings])[:, 0].cpu(), each.y.cpu(), len(each.y)) for each in some])
    usual_shift = np.median([each.site.sure_shift for each in trials])
    settings = settings._replace(scale=float(scale), usual_shift=float(usual_shift))
    # Using a pool must beat leaving it out, for each class that the pool may be full of.
    by_pool = [replace(trial, cell=(*trial.cell, trial.commonest)) for trial in trials]
    settings = _best(by_pool, [settings._replace(align=align) for align in (0.0, 0.5, 1.0)], settings)
    return _best(by_pool, [settings, settings._replace(reweigh=True)], settings)


def _best(
    trials: list[SiteTrial], candidates: list[AdaptationSettings], baseline: AdaptationSettings
) -> AdaptationSettings:
    """The candidate that gains most over the baseline. The first is kept unless another is clearly better."""
    by_cell = defaultdict(list)
    for trial in trials:
        for cell, accuracies in trial.accuracies([baseline, *candidates]):
            by_cell[cell].append(accuracies)
    accuracy = torch.stack([torch.stack(each).mean(dim=0) for each in by_cell.values()])
    gains = accuracy[:, 1:] - accuracy[:, :1]
    worth = torch.minimum(gains, _LOSS_AVERSION * gains).mean(dim=0)
    worth[0] += _WORTHWHILE
    # A few sites cannot tell settings of nearly equal worth apart, and the next site is unlike them all.
    good = [i for i, each in enumerate(worth) if each >= worth.max() - _NEARLY * worth.max().abs()]
    return candidates[max(good, key=lambda i: (candidates[i].penalty, worth[i]))]
