"""Plain methods that a learner has to beat, on the same episodes."""

import warnings

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from metamed.evaluation.trials import Answers, Trial
from metamed.learners.base import Learner, balanced_sample
from metamed.learners.prior import PENALTY
from metamed.nn.functional import class_means, cosines
from metamed.targets.classes import one_hot
from metamed.targets.weights import balancing
from tasksets.cohort import Cohort

NEAREST, LOGISTIC, SITE = "nearest mean", "logistic regression", "site alone"
UNADAPTED, ALONE, POOLED = "not adapting", "the new site alone", "pooled retraining"
MEAN, COPIED = "support mean", "copying the mask"
NAMES = (NEAREST, LOGISTIC, SITE, UNADAPTED, ALONE, POOLED, MEAN, COPIED)


@torch.no_grad()
def plain_features(learner: Learner, cohort: Cohort) -> Tensor:
    """The inputs as vectors, with nothing meta-learned: a frozen extractor's features, a table's rows, or pixels."""
    return learner.encoder.baseline_vectors(learner.to_device(learner.encoder.prepare(cohort))).cpu()


def plain_answers(examples: Tensor, labels: np.ndarray, queries: Tensor) -> dict[str, Answers]:
    """Cosine to the centred class means (after Wang et al., 2019), and scikit-learn's logistic regression."""
    classes, (examples, queries) = sorted(set(labels.tolist())), _in_span(examples, queries)
    means = class_means(examples, one_hot(labels.tolist(), classes).double())
    return {
        NEAREST: Answers(classes, (10 * cosines(queries, means)).softmax(dim=1).numpy()),
        LOGISTIC: Answers(classes, _logistic(examples, labels, queries)),
    }


def findings_answers(examples: Tensor, y: np.ndarray, findings: list[str], queries: Tensor) -> Answers:
    """A logistic regression for each finding."""
    examples, queries = _in_span(examples, queries)
    return Answers(findings, np.stack([_logistic(examples, column, queries)[:, 1] for column in y.T], axis=1))


def _in_span(examples: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Both methods see only what lies in the span of the examples, which is far smaller than the features' space."""
    centre = examples.mean(dim=0)
    basis = torch.linalg.qr((examples - centre).T).Q
    examples, queries = (((each - centre) @ basis).double() for each in (examples, queries))
    scale = examples.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    return examples / scale, queries / scale


def _logistic(examples: Tensor, labels: np.ndarray, queries: Tensor) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # One shot a class is meant.
        model = LogisticRegression(C=10, class_weight="balanced").fit(examples.numpy(), labels)
    return model.predict_proba(queries.numpy())


def site_answers(trial: Trial, labels: np.ndarray, sites: np.ndarray) -> Answers:
    """Each class by how many of its examples came from the query's site. Ties fall at random."""
    classes = sorted(set(labels[trial.support].tolist()))
    counts = (sites[trial.query, None] == sites[trial.support]) @ (labels[trial.support, None] == classes).astype(float)
    counts += 0.5 + np.random.default_rng(trial.support).uniform(0, 1e-6, counts.shape)
    return Answers(classes, counts / counts.sum(axis=1, keepdims=True))


class Pooled:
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
