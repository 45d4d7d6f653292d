"""A support set, as a predictor keeps it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.adaptation.choices import Choices
from metamed.adaptation.classes import spelled_as
from metamed.learners.base import Learner
from metamed.modules import seeded
from tasksets.cohort import Cohort
from tasksets.errors import InputError
from tasksets.sources.base import Rows
from tasksets.splits import linked


@dataclass(frozen=True, eq=False)
class Support:
    """Prepared examples.

    Attributes:
        ties: For each example, digests that it shares with those of its patient, group or identical input. A file
            holds only `units`, the numbers that follow from it.
        pool: Prepared unlabelled inputs from the same place.
    """

    inputs: Tensor
    labels: tuple[str, ...] = ()
    ties: tuple[tuple[str | None, ...], ...] = ()
    pool: Tensor | None = None

    @cached_property
    def units(self) -> Rows:
        return linked(*(pd.Series(column, dtype="str") for column in zip(*self.ties, strict=True)))

    def take(self, rows: Rows) -> "Support":
        labels, ties = (tuple(each[row] for row in rows) for each in (self.labels, self.ties))
        return Support(self.inputs[torch.from_numpy(rows)], labels, ties, self.pool)  # type: ignore[arg-type]

    def extended(self, cohort: Cohort, labels: list[str], inputs: Tensor) -> "Support":
        """With the cohort's examples added. `inputs` are all of them, the earlier ones first."""
        columns = [cohort.known("patient").tolist(), cohort.known("group").tolist(), cohort.identities]
        ties = tuple(tuple(map(_digest, row)) for row in zip(*columns, strict=True))
        return replace(self, inputs=inputs, labels=self.labels + tuple(labels), ties=self.ties + ties)

    def folds(self, most: int) -> list[Rows]:
        """Rows to hold out in turn. Each fold takes whole patients, evenly from the classes, and empties no class."""
        if not self.labels:
            return []
        classes = pd.factorize(np.array(self.labels))[0]
        first_class = pd.Series(classes).groupby(self.units).first()
        turn = first_class.groupby(first_class).cumcount().to_numpy()
        fold_of = (turn % most)[self.units]
        folds = []
        for fold in np.unique(fold_of):
            held = fold_of == fold
            needed = self.units[held & ~np.isin(classes, classes[~held])]
            folds.append(np.flatnonzero(held & ~np.isin(self.units, needed)))
        return [rows for rows in folds if len(rows)]


def added(learner: Learner, support: Support, more: Cohort, choices: Choices, classes: Sequence[str] = ()) -> Support:
    """`support` with the labelled rows of `more`. An untrained learner is set up from them, so give it a copy."""
    if not isinstance(more, Cohort):
        raise InputError("A support set is a Cohort. Make one with Cohort.read or Cohort.from_arrays.")
    if not len(more := more.labelled()):
        return support
    known = [*(learner.prior.classes if choices.keep_known else ()), *classes]
    labels = spelled_as(more.column("label").tolist(), known, choices.rename)
    if learner.trained:
        inputs = learner.encoder.prepare(more)
        inputs = learner.encoder.join(support.inputs, inputs) if support.labels else inputs
    else:
        with seeded(choices.seed):
            encoder = learner.settle_encoder(more)
            inputs = encoder.setup_from_support(more, support.inputs if support.labels else None)
            encoder.to(learner.prior.weight.device)
            learner.setup(more).size_to(inputs[:2])
    support = support.extended(more, labels, inputs)
    # One new class, with nothing to compare it with, may differ from training because of its disease.
    if len(set(labels)) > 1 or labels[0] in learner.prior.classes or learner.encoder.keeps_inputs:
        learner.encoder.check(inputs[-len(more) :], torch.from_numpy(pd.factorize(np.array(labels))[0]))
    learner.encoder.admit(inputs[-len(more) :])
    return support


def _digest(text: object) -> str | None:
    return hashlib.sha256(text.encode()).hexdigest()[:16] if isinstance(text, str) else None
