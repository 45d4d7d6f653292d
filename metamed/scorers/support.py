"""A support set, as a predictor keeps it."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.core.modules import seeded
from metamed.learners.base import Learner
from metamed.scorers.classes import respelled, spelled_as
from metamed.scorers.options import AdaptOptions
from metamed.targets import Masks, Target
from metamed.targets.masks import smallest_pieces
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.splits import linked
from tasksets.inputs.base import Rows


class Example(NamedTuple):
    """Attributes:
    unit_digests: Shared with the examples of its patient, group or identical input. A file holds only the
        numbers of the units that follow from them.
    soft: Its probability of each class, where raters disagree.
    description: True if it describes a class, and is no patient.
    """

    label: str
    unit_digests: tuple[str | None, ...]
    soft: Mapping[str, float] | None = None
    description: bool = False


@dataclass(frozen=True, eq=False)
class Support:
    """Prepared examples.

    Attributes:
        pool: Prepared unlabelled inputs from the same place.
        pieces: For masks, see `smallest_pieces`.
    """

    inputs: Tensor
    examples: tuple[Example, ...] = ()
    pool: Tensor | None = None
    pieces: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        return [example.label for example in self.examples]

    @cached_property
    def units(self) -> Rows:
        columns = zip(*(example.unit_digests for example in self.examples), strict=True)
        return (
            linked(*(pd.Series(column, dtype="str") for column in columns)) if self.examples else np.empty(0, np.intp)
        )

    def y(self, target: Target, classes: Sequence[str]) -> Tensor:
        y = target.encode(self.labels, classes)
        if rows := [row for row, example in enumerate(self.examples) if example.soft]:
            soft = y.new_tensor([[(self.examples[row].soft or {}).get(name, 0.0) for name in classes] for row in rows])
            y[rows] = soft / soft.sum(dim=1, keepdim=True)
        return y

    def shots(self, target: Target, classes: Sequence[str]) -> dict[str, int]:
        """The examples of each class; for masks, the patients."""
        if isinstance(target, Masks):
            counts = Counter(label for label, _ in set(zip(self.labels, self.units.tolist(), strict=True)))
        elif target.exclusive:
            counts = Counter(example.label for example in self.examples if not example.description)
        else:
            counts = Counter(name for label in self.labels for name in target.outputs([label]))
        return {name: counts[name] for name in classes}

    def take(self, rows: Rows) -> "Support":
        return replace(self, inputs=self.inputs[torch.from_numpy(rows)], examples=tuple(self.examples[i] for i in rows))

    def folds(self, most: int, by_class: bool) -> list[Rows]:
        """Rows to hold out in turn. Each fold takes whole patients, evenly from the classes, and empties no class."""
        if not self.examples:
            return []
        classes = pd.factorize(np.array(self.labels))[0] * by_class
        patients = ~np.array([example.description for example in self.examples])
        first_class = pd.Series(classes[patients]).groupby(self.units[patients]).first()
        turn = first_class.groupby(first_class).cumcount().reindex(self.units).to_numpy()
        folds = []
        for fold in np.unique(turn[patients] % most):
            held = patients & (turn % most == fold)
            needed = self.units[held & ~np.isin(classes, classes[~held])]
            folds.append(np.flatnonzero(held & ~np.isin(self.units, needed)))
        return [rows for rows in folds if len(rows)]

    def stored(self) -> dict[str, Any]:
        units = self.units.tolist()
        examples = [
            (each.label, unit, each.soft, each.description) for each, unit in zip(self.examples, units, strict=True)
        ]
        return {"inputs": self.inputs, "examples": examples, "pool": self.pool, "pieces": self.pieces}

    @classmethod
    def restored(cls, values: Mapping[str, Any], unit_digests: Sequence[Sequence[str | None]] | None) -> "Support":
        """`unit_digests` are from the run folder. Without them, the saved examples are tied only to each other."""
        examples = tuple(
            Example(
                label, tuple(unit_digests[row]) if unit_digests else (f"saved {unit}", None, None), soft, description
            )
            for row, (label, unit, soft, description) in enumerate(values["examples"])
        )
        return cls(values["inputs"], examples, values["pool"], values["pieces"])


def examples_of(cohort: Cohort, labels: Sequence[str], soft: Sequence[Mapping[str, float] | None]) -> list[Example]:
    columns = [cohort.known("patient").tolist(), cohort.known("group").tolist(), cohort.identities]
    unit_digests = (tuple(map(_digest, row)) for row in zip(*columns, strict=True))
    return list(map(Example, labels, unit_digests, soft))


def extended(
    learner: Learner,
    support: Support,
    more: Cohort,
    choices: AdaptOptions,
    classes: Sequence[str] = (),
    describe: bool = False,
) -> Support:
    """`support` with the labelled rows of `more`. An untrained learner is set up from them, so give it a copy."""
    if not isinstance(more, Cohort):
        raise InputError("A support set is a Cohort. Make one with Cohort.read or Cohort.from_arrays.")
    if not len(more := more.labelled()):
        return support
    if more.label_type != learner.target.name:
        raise InputError(
            f'These labels are of the type "{more.label_type}", and the others of the type "{learner.target.name}". '
            "Read them with the same label_type=."
        )
    rows = learner.target.examples(learner, more)
    if learner.trained:
        inputs = learner.encoder.prepare(rows)
        inputs = learner.encoder.join(support.inputs, inputs) if support.examples else inputs
    else:
        with seeded(choices.seed):
            encoder = learner.settle_encoder(more)
            inputs = encoder.setup_from_support(rows, support.inputs if support.examples else None)
            encoder.to(learner.prior.weight.device)
            learner.build_for(inputs[:2])
    known = [*(learner.known if choices.keep_known else ()), *classes]
    labels = respelled(rows, known, choices.rename)
    soft = [
        each and dict(zip(spelled_as(list(each), known, choices.rename), each.values(), strict=True))
        for each in rows.soft_labels
    ]
    # One new class or patient, with nothing to compare it with, may differ from training because of the disease.
    cases = pd.factorize(rows.units if more.label_type == "number" else np.array(labels))[0]
    if cases.any() or labels[0] in learner.known or learner.encoder.keeps_inputs:
        learner.encoder.check_ranges(inputs[-len(rows) :], torch.from_numpy(cases))
    learner.encoder.widen_ranges(inputs[-len(rows) :])
    examples = [example._replace(description=describe) for example in examples_of(rows, labels, soft)]
    found = smallest_pieces(more) if more.label_type == "mask" else {}
    pieces = {**support.pieces, **{name: min(each, support.pieces.get(name, 1)) for name, each in found.items()}}
    return Support(inputs, (*support.examples, *examples), support.pool, pieces)


def _digest(text: object) -> str | None:
    return hashlib.sha256(text.encode()).hexdigest()[:16] if isinstance(text, str) else None
