"""The verb `suggest`: which cases are most worth an expert's time."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.adaptation.covering import covering
from metamed.adaptation.embedder import embedder
from metamed.adaptation.policy import MOST_CANDIDATES, by_policy
from metamed.adaptation.predictors import ClassPredictor, Predictor, ScoringPredictor
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.scorers.batches import in_batches
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.inputs.base import Rows

# At most this many cases are compared at a time, and chosen or counted as labelled among them. It bounds the memory.
_CANDIDATES, _AT_ONCE = 3000, 1000
_POLICIES = ("rule", "learned")
_DOUBT_POWER = 4  # A case weighs its rank in doubt, from 0 to 1, to this power.


@torch.no_grad()
def suggest(
    pool: Cohort,
    learner: Learner | Predictor | str | None = None,
    *,
    count: int,
    policy: str = "rule",
    encoder: EncoderLike = None,
    window: str | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Rows:
    """The positions in `pool` of the cases most worth labelling.

    They are the ones that best stand for the cases that are unlike any labelled so far. Given a predictor, the
    cases that it doubts count most. No patient is asked about twice while another has not been.

    Args:
        pool: The cases. Those that have a label, or are among the predictor's examples, are skipped.
        learner: A predictor; or before there is one, a learner, of which only the encoder is used.
        count: How many to choose. If fewer are left, they are all returned.
        policy: "rule", as above; or "learned", which asks about the cases that it expects to lower the error most.
            That needs a predictor of classes that has kept its examples.
        encoder, window: For an untrained learner, as in `train`.
        seed: For the sample that is taken of a large pool.
        device: By default a trained learner's own, and CUDA where present for others.
    """
    if not isinstance(pool, Cohort):
        raise InputError("suggest takes a Cohort. Make one with Cohort.read or Cohort.from_arrays.")
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count={count} must be a whole number, at least 1.")
    if policy not in _POLICIES:
        raise unknown("policy", policy, _POLICIES)
    order = np.random.default_rng(seed).permutation(len(pool))
    predictor = learner if isinstance(learner, Predictor) else None
    has_label = pool.column("label").notna().to_numpy()[order]
    if has_label.all():
        raise InputError("The pool has no case without a label. Add some, or give pool.without_labels().")
    if isinstance(predictor, ScoringPredictor):
        has_label = has_label | predictor.has_example(pool)[order]
    labelled, free = order[has_label], order[~has_label]
    if not len(free):
        raise InputError("Every case of the pool that has no label is one of the predictor's examples. Add new cases.")
    learner = embedder(learner, pool.take(order), encoder, window, device, seed)
    doubtful = isinstance(predictor, ClassPredictor)
    y = _examples_y(predictor if doubtful else None) if policy == "learned" else None
    if predictor and doubtful:
        free = free[_leads(predictor, pool.take(free)).argsort(kind="stable")]
    patients, chosen = pd.factorize(pool.column("patient"))[0], np.empty(0, np.intp)
    while len(chosen) < count and len(free):
        done = np.concatenate([chosen, labelled])
        asked = np.bincount(patients[done], minlength=len(pool))
        turns = asked[patients[free]] + pd.Series(free).groupby(patients[free]).cumcount().to_numpy()
        rows = free[np.sort(turns.argsort(kind="stable")[: _CANDIDATES if y is None else MOST_CANDIDATES])]
        vectors = _vectors(learner, pool.take(np.concatenate([rows, done[:_AT_ONCE]])), predictor)
        wanted = min(count - len(chosen), _AT_ONCE)
        if y is None:
            weights = np.linspace(1, 1 / len(rows), len(rows)) ** (_DOUBT_POWER if doubtful else 0)
            more = rows[covering(vectors, weights, patients[rows], asked, wanted)]
        else:
            more = rows[by_policy(vectors, y, patients[rows], asked, wanted)]
        chosen, free = np.concatenate([chosen, more]), free[~np.isin(free, more)]
    return chosen


def _examples_y(predictor: Predictor | None) -> Tensor:
    if not (predictor and predictor.support and predictor.support.examples):
        raise InputError(
            'The policy "learned" needs a predictor of classes with its examples. Adapt one first, or use "rule".'
        )
    return predictor.support.y(predictor.target, predictor.classes)[:_AT_ONCE]


def _leads(predictor: Predictor, cases: Cohort) -> NDArray[np.float64]:
    """The log odds of each case's likeliest class against the next (Scheffer et al., 2001)."""
    best = np.log(np.sort(predictor.predict_proba(cases), axis=1)[:, -2:].clip(min=1e-300))
    return best[:, 1] - best[:, 0]


def _vectors(learner: Learner, cases: Cohort, predictor: Predictor | None) -> Tensor:
    """Of the cases, and then of the predictor's examples if it has kept them."""
    vectors = [learner.embed(cases)]
    if predictor and predictor.support and len(examples := predictor.support.inputs[:_AT_ONCE]):
        vectors += [in_batches(learner, learner.encoder, examples)]
    return torch.cat(vectors)
