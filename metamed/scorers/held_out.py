"""Scoring labelled cases by a scorer that has not seen their patients."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metamed.learners.choice import on_vectors
from metamed.scorers.base import Scorer
from metamed.scorers.batches import in_batches
from metamed.scorers.support import MANY_CLASSES, Support, count_patients
from metamed.targets.calibration import HeldOut
from tasksets.common.splits import fold_numbers
from tasksets.inputs.base import Rows

_MOST_HELD = 1000  # Of many classes' examples.
_MOST_NUMBERS = 50_000_000  # Of the vectors that folds share.


def cross_validated(scorer: Scorer, support: Support, most_folds: int = 5, of: str | None = None) -> HeldOut:
    """The support examples that can be held out, each with its scores from the other patients.

    Of many classes' examples, only a sample is held out, or else all of the patients `of` one class.
    """
    units = support.likely_units(scorer.learner)
    many = len(scorer.shots) > MANY_CLASSES
    folds = _folds(support.patient_rows, units, scorer.target.strata(support.labels), 5 if many else most_folds)
    rows = folds.argsort(kind="stable")[sum(folds < 0) :]
    patients = _patients(scorer, support, rows, units)
    sampled = many and len(rows) > _MOST_HELD
    if of is not None:
        wanted = units[[of in scorer.target.outputs([label]) for label in support.labels]]
        rows = rows[np.isin(units[rows], wanted)]
    elif sampled:  # The first folds, and whole units of the next one.
        shuffled = np.random.default_rng(scorer.options.seed).permutation(units.max() + 1)[units]
        turns = (folds * len(units) + shuffled)[rows]
        rows = rows[turns <= np.sort(turns)[_MOST_HELD - 1]]
    y = support.take(rows).y(scorer.target, scorer.classes)
    scores = torch.empty_like(y)
    if len(rows):
        scorer, support = _embedded_once(scorer, support)
    for fold in np.unique(folds[rows]):
        held = folds[rows] == fold
        rest = support.take(np.delete(np.arange(len(units)), rows[held]))
        scores[held] = scorer.fitted(rest)(support.take(rows[held]).inputs).float()
    return HeldOut(rows, scores, y, units[rows], patients, sampled)


def validated(scorer: Scorer, cases: Support) -> HeldOut:
    """The scores of cases that are no part of the support set."""
    units = cases.likely_units(scorer.learner)
    rows = np.arange(len(units))
    y = cases.y(scorer.target, scorer.classes)
    return HeldOut(rows, scorer(cases.inputs).float(), y, units, _patients(scorer, cases, rows, units))


def _folds(rows: Rows, units: Rows, strata: Rows, most: int) -> Rows:
    """The fold of each of these `rows`, and -1 for any other example.

    A fold takes whole units, evenly from the strata. A unit without which a stratum would be empty is in none.
    """
    folds = np.full(len(units), -1)
    folds[rows] = fold_numbers(units[rows], most, strata[rows])
    for fold in np.unique(folds[rows]):
        held = folds == fold
        needed = units[held & ~np.isin(strata, strata[~held])]
        folds[np.isin(units, needed)] = -1
    return folds


def _patients(scorer: Scorer, cases: Support, rows: Rows, units: Rows) -> Tensor:
    """For each output, how many units of these rows have it."""
    counts = count_patients(scorer.target, ((cases.labels[row], units[row]) for row in rows))
    return torch.tensor([counts[name] for name in scorer.classes])


def _embedded_once(scorer: Scorer, support: Support) -> tuple[Scorer, Support]:
    """A scorer of the encoder's vectors and those of the support set, if the learner needs no more and they fit."""
    learner = scorer.learner
    pool = support.pool
    numbers = (len(support.inputs) + (0 if pool is None else len(pool))) * learner.width
    if not (learner.traits.reads_vectors and learner.target.reads_vectors) or numbers > _MOST_NUMBERS:
        return scorer, support
    pool = None if pool is None else in_batches(learner, pool)
    vectors = replace(support, inputs=in_batches(learner, support.inputs), pool=pool)
    return replace(scorer, learner=on_vectors(learner)), vectors
