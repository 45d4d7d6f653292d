"""The verb `suggest`: which cases are most worth an expert's time."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.adaptation.covering import covering
from metamed.adaptation.embedder import embedder
from metamed.adaptation.policy import MOST_CANDIDATES, by_policy
from metamed.adaptation.predictors import ClassPredictor, Predictor, ScoringPredictor
from metamed.analysis.arrays import Floats
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.scorers.batches import in_batches
from metamed.scorers.options import Device, check_cohort, check_count, refuse_unknown
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows

# At most this many cases are compared at a time, and chosen or counted as labelled among them. It bounds the memory.
_CANDIDATES = 3000
_AT_ONCE = 1000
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
    device: Device = None,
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
    check_cohort("the pool", pool)
    check_count("count", count)
    refuse_unknown("policy", [policy], _POLICIES)
    has_label = pool.column("label").notna().to_numpy()
    if has_label.all():
        raise InputError("The pool has no case without a label. Add some, or give pool.without_labels().")
    examples = learner.support if isinstance(learner, Predictor) else None
    if isinstance(learner, ScoringPredictor):
        has_label = has_label | learner.has_example(pool)
    if has_label.all():
        raise InputError("Every case of the pool that has no label is one of the predictor's examples. Add new cases.")
    order = np.random.default_rng(seed).permutation(len(pool))
    labelled = order[has_label[order]]
    free = order[~has_label[order]]
    y = _examples_y(learner) if policy == "learned" else None
    power = 0
    if isinstance(learner, ClassPredictor):
        free = free[_leads(learner, pool.take(free)).argsort(kind="stable")]
        power = _DOUBT_POWER
    learner = embedder(learner, pool.take(order), encoder, window, device, seed)
    known = [in_batches(learner, examples.inputs[:_AT_ONCE])] if examples and examples.labels else []
    patients = pd.factorize(pool.column("patient"))[0]
    chosen = np.empty(0, np.intp)
    while len(chosen) < count and len(free):
        done = np.append(chosen, labelled)
        asked = np.bincount(patients[done], minlength=len(pool))
        turns = asked[patients[free]] + pd.Series(free).groupby(patients[free]).cumcount().to_numpy()
        rows = free[np.sort(turns.argsort(kind="stable")[: _CANDIDATES if y is None else MOST_CANDIDATES])]
        vectors = torch.cat([learner.embed(pool.take(np.append(rows, done[:_AT_ONCE]))), *known])
        wanted = min(count - len(chosen), _AT_ONCE)
        if y is None:
            weights = np.linspace(1, 1 / len(rows), len(rows)) ** power
            more = rows[covering(vectors, weights, patients[rows], asked, wanted)]
        else:
            more = rows[by_policy(vectors, y, patients[rows], asked, wanted)]
        chosen = np.append(chosen, more)
        free = free[~np.isin(free, more)]
    return chosen


def _examples_y(predictor: object) -> Tensor:
    if not (isinstance(predictor, ClassPredictor) and predictor.support and predictor.support.examples):
        raise InputError(
            'The policy "learned" needs a predictor of classes with its examples. Adapt one first, or use "rule".'
        )
    return predictor.support.y(predictor.target, predictor.classes)[:_AT_ONCE]


def _leads(predictor: ClassPredictor, cases: Cohort) -> Floats:
    """The log odds of each case's likeliest class against the next (Scheffer et al., 2001)."""
    best = np.log(np.sort(predictor.predict_proba(cases), axis=1)[:, -2:].clip(min=1e-300))
    return best[:, 1] - best[:, 0]
