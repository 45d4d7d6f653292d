"""Plain methods that a learner has to beat, on the same episodes."""

import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner, balanced_sample
from metamed.learners.prior import PENALTY
from metamed.nn.functional import class_means, cosines
from metamed.targets.classes import one_hot
from metamed.targets.weights import balancing
from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

NEAREST, LOGISTIC, SITE = "nearest mean", "logistic regression on ", "site alone"
UNADAPTED, ALONE, POOLED = "not adapting", "the new site alone", "pooled retraining"
MEAN, COPIED = "support mean", "copying the mask"
ON_LEARNED = LOGISTIC + "the learner's vectors"
NAMES = (NEAREST, ON_LEARNED, SITE, UNADAPTED, ALONE, POOLED, MEAN, COPIED)
Sides = tuple[np.ndarray, np.ndarray]  # The vectors `[n, d]` of a trial's examples, and of its queries.


class TrialInputs:
    """What the baselines and estimators get of one trial.

    Args:
        learner: The first learner, as it was set up for this trial's examples.
        embed: Gives that learner's vectors of rows of the cohort, where they are known already.
    """

    def __init__(
        self, cohort: Cohort, trial: Trial, learner: Learner, embed: Callable[[Rows], Tensor] | None = None
    ) -> None:
        self.trial, self.learner = trial, learner
        self.support, self.queries = cohort.take(trial.support), cohort.take(trial.query)
        self._embed = embed or (lambda rows: learner.embed(cohort.take(rows)))

    @cached_property
    @torch.no_grad()
    def learned(self) -> Sides:
        """The learner's own vectors."""
        return _array(self._embed(self.trial.support)), _array(self._embed(self.trial.query))

    @cached_property
    @torch.no_grad()
    def plain(self) -> Sides:
        """Vectors with nothing meta-learned, such as frozen features or pixels, in the span of the examples."""
        vectors = self.learner.encoder.baseline_vectors
        return _in_span(*(_array(self.learner.embed(side, vectors)) for side in (self.support, self.queries)))

    def logistic_regressions(self, fit: Callable[..., Answers]) -> list[tuple[str, Answers]]:
        """The answers of a logistic regression on each sort of vectors, with a name that says which it got.

        `fit(estimator, examples, support, queries)` gives an estimator's answers.
        """
        sorts = {LOGISTIC + self.learner.encoder.baseline_name: self.plain, ON_LEARNED: _in_span(*self.learned)}
        estimator = LogisticRegression(C=10, class_weight="balanced")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of one shot a class, and convergence.
            return [(name, fit(estimator, known, self.support, asked)) for name, (known, asked) in sorts.items()]


def _array(vectors: Tensor) -> np.ndarray:
    return vectors.cpu().double().numpy()


def _in_span(examples: np.ndarray, queries: np.ndarray) -> Sides:
    """Centred and scaled coordinates in the span of the examples, which is all that a linear method sees."""
    centre = examples.mean(axis=0)
    basis = np.linalg.qr((examples - centre).T).Q
    examples, queries = (examples - centre) @ basis, (queries - centre) @ basis
    scale = max(np.sqrt(np.square(examples).sum(axis=1).mean()), 1e-12)
    return examples / scale, queries / scale


def nearest_mean(inputs: TrialInputs) -> Answers:
    """The cosine to the centred class means of the plain vectors (after Wang et al., 2019)."""
    classes, (examples, queries) = list(inputs.support.classes), map(torch.from_numpy, inputs.plain)
    means = class_means(examples, one_hot(inputs.support.column("label"), classes).double())
    return Answers(classes, (10 * cosines(queries, means)).softmax(dim=1).numpy())


def site_answers(inputs: TrialInputs) -> Answers:
    """Each class by how many of its examples came from the query's site. Ties fall at random."""
    classes = list(inputs.support.classes)
    known, asked = (side.column("site").to_numpy(str, na_value="") for side in (inputs.support, inputs.queries))
    counts = (asked[:, None] == known) @ one_hot(inputs.support.column("label"), classes).double().numpy()
    counts += 0.5 + np.random.default_rng(inputs.trial.support).uniform(0, 1e-6, counts.shape)
    return Answers(classes, counts / counts.sum(axis=1, keepdims=True))


class PooledRetraining:
    """A class-balanced ridge regression on all the other sites' rows and the examples together.

    Adding a few rows to a ridge regression has a closed form, so the large system is solved once a site.
    """

    @torch.no_grad()
    def __init__(self, learner: Learner, rest: Cohort, site: Cohort) -> None:
        rest, self.classes = balanced_sample(rest, 5000), list(rest.classes)
        known, here = (learner.embed(each).cpu().double() for each in (rest, site))
        y = one_hot(rest.column("label"), self.classes).double()
        weights = balancing(y)
        centre, self.class_weights = weights @ known / len(y), class_means(weights[:, None], y)[:, 0]
        x, self.features = (known - centre) * weights.sqrt()[:, None], here - centre
        penalty = PENALTY * x.square().sum() / len(x)
        if len(x) < x.shape[1]:
            inner = x @ x.T + penalty * torch.eye(len(x))
            self.solved = (self.features - torch.linalg.solve(inner, x @ self.features.T).T @ x) / penalty
        else:
            self.solved = torch.linalg.solve(x.T @ x + penalty * torch.eye(x.shape[1]), self.features.T).T
        even = 1 / len(self.classes)
        self.scores, self.rows = self.solved @ (x.T @ ((y - even) * weights.sqrt()[:, None])) + even, len(x)

    def answers(self, support: np.ndarray, labels: np.ndarray, query: np.ndarray) -> Answers:
        """`support` and `query` are rows of the site, and `labels` the examples'."""
        y = one_hot(labels.tolist(), self.classes).double()
        among, across = (self.features[rows] @ self.solved[support].T + 1 / self.rows for rows in (support, query))
        dual = torch.linalg.solve(among + (1 / (y @ self.class_weights)).diag(), y - self.scores[support])
        return Answers(self.classes, softmax(8 * (self.scores[query] + across @ dual).numpy(), axis=1))
