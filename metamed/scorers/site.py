"""Correcting what training knew by the examples of a new site."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.nn.functional import class_means, squared_distances


class AdaptationSettings(NamedTuple):
    """The settings by which a new site's examples correct the prior: a ridge regression on its errors there.

    Attributes:
        penalty: Of that regression, relative to the variance within a class. A large one leaves the prior as it is.
        offset: How freely it may shift a class's score everywhere.
        typical: Aim at the scores typical of an example's class, not at 1 and 0. Then a support set that lacks
            classes shows how the site differs, without counting as evidence against the classes that it lacks.
        learner: The weight of the learner's own probabilities.
        align: How much of the shift between training and the site's unlabelled inputs to undo.
        usual_shift: The `Site.sure_shift` of the training sites. A site that shows less is aligned less.
        reweigh: Whether examples that are typical of the unlabelled inputs weigh more.
        scale: From the joined scores to logits.
    """

    penalty: float
    offset: float = 0.0
    typical: bool = False
    learner: float = 0.0
    align: float = 0.0
    usual_shift: float = 0.0
    reweigh: bool = False
    scale: float = 6.0


# For a learner that had no sites to learn it from, by how many of the known classes the support set covers.
CAUTIOUS = {
    "none": AdaptationSettings(100.0, typical=True),
    "one": AdaptationSettings(100.0, typical=True),
    "some": AdaptationSettings(10.0, typical=True),
    "most": AdaptationSettings(3.0),
}


def coverage(present: int, known: int) -> str:
    return ("none", "one")[present] if present < 2 else "some" if present < 0.7 * known else "most"


def settings_for(learner: Learner, present: int) -> AdaptationSettings:
    case = coverage(present, len(learner.prior.classes))
    learned = learner.record.metadata.site_settings
    return AdaptationSettings(**learned[case]) if case in learned else CAUTIOUS[case]


def preferences(scores: Tensor) -> Tensor:
    """Probabilities less their mean, so that classes that the learner was not shown are neither helped nor harmed."""
    return scores.softmax(dim=1) - 1 / max(1, scores.shape[1])


class Site:
    """The prior's errors on a site's examples, from which corrections follow for any `AdaptationSettings`.

    Args:
        features: The encoder's vectors of the examples, `[n, d]`; there may be none.
        y: Their labels among all the prior's classes, `[n, known]`.
        pool: The vectors of unlabelled inputs from the site.
    """

    def __init__(self, learner: Learner, features: Tensor, y: Tensor, pool: Tensor | None = None) -> None:
        self.prior = learner.prior
        self.features = features
        self.y = y
        self.pool = pool
        self.variance = self.prior.metadata.variance
        self._weights = learner.target.weights(y) if len(y) else y
        self._centre = self.prior.means.mean(dim=0)
        self._aligned: dict[float, tuple[Tensor, ...]] = {}  # Training tries many settings with each alignment.

    def head(self, settings: AdaptationSettings) -> tuple[Tensor, Tensor]:
        """The corrected classifier: `(weight [d, known], bias [known])`."""
        if (align := self._alignment(settings)) not in self._aligned:
            shift = align * self._shift if align else torch.zeros_like(self._centre)
            basis = self.features - self._centre - shift
            self._aligned[align] = shift, basis, basis @ basis.T / self.variance, self.prior(self.features - shift)
        shift, basis, kernel, scores = self._aligned[align]
        dual = self._dual(settings, kernel, scores) if len(self.y) else self.y
        correction = basis.T @ dual / self.variance
        bias = self.prior(-shift[None])[0] + settings.offset * dual.sum(dim=0) - (self._centre + shift) @ correction
        return self.prior.weight + correction, bias

    def _alignment(self, settings: AdaptationSettings) -> float:
        """How much of the pool's shift to undo.

        Along the lines between the classes, a shift looks just like another prevalence. So it is believed only as far
        as the site is also shifted in ways that no prevalence explains, and beyond the noise of so few inputs.
        """
        if self.pool is None or not settings.align:
            return 0.0
        noise = 2 / len(self.pool)
        relative = (self.sure_shift - noise) / max(settings.usual_shift - noise, noise)
        return settings.align * min(max(relative, 0), 1)

    def _dual(self, settings: AdaptationSettings, kernel: Tensor, scores: Tensor) -> Tensor:
        """The regression's coefficient on each example, `[n, known]`, from their `kernel` and the prior's `scores`."""
        aims = self._typical_scores if settings.typical else self.y
        weights = self._weights * (self._importance if self.pool is not None and settings.reweigh else 1)
        system = kernel + settings.offset + (settings.penalty / weights).diag()
        return torch.linalg.solve(system, aims - scores)

    @cached_property
    def _typical_scores(self) -> Tensor:
        """Away from the training sites, the prior tells classes apart about half as clearly as on its own rows."""
        return (self.prior(self.y @ self.prior.means) + 1 / self.y.shape[1]) / 2

    @cached_property
    def _shift(self) -> Tensor:
        """How far the pool's mean lies from where the training classes would put it, in the pool's own proportions.

        The proportions are read from the prior after a first correction that takes them to be equal. Read before it,
        or again and again, they drift to whichever class the shift itself favours.
        """
        assert self.pool is not None
        mean = self.pool.mean(dim=0)
        proportions = (10 * self.prior(self.pool - mean + self._centre)).softmax(dim=1).mean(dim=0)
        return mean - proportions @ self.prior.means

    @cached_property
    def sure_shift(self) -> float:
        """The squared distance from the pool's mean to the nearest mixture of the classes' means, over the variance."""
        assert self.pool is not None
        offsets = (self.prior.means - self.pool.mean(dim=0)).cpu().double().numpy() / self.variance**0.5
        # The last equation makes the proportions sum to 1.
        system = np.vstack([offsets.T, np.full(len(offsets), 100)])
        proportions, _ = scipy.optimize.nnls(system, np.r_[np.zeros(offsets.shape[1]), 100])
        return float(np.square(proportions @ offsets).sum())

    @cached_property
    def shift_of_examples(self) -> Tensor:
        """How far the examples lie from their classes' training means, shrunk towards 0 while they are few."""
        return (self.features - self.y @ self.prior.means).sum(dim=0) / (len(self.y) + 2)

    @cached_property
    def _importance(self) -> Tensor:
        """The pool's density at each example over that at its class's others, kept within a factor of 2."""
        assert self.pool is not None
        density = (-2 * squared_distances(self.features, self.pool) / self.variance).logsumexp(dim=1, keepdim=True)
        present = self.y[:, self.y.any(dim=0)]
        return (density - present @ class_means(density, present))[:, 0].exp().clamp(0.5, 2)
