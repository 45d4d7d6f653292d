"""A support set, as a predictor keeps it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.learners.base import Learner, State
from metamed.scorers.batches import in_batches
from metamed.scorers.repeats import repeat_visits
from metamed.storage import Values
from metamed.targets import Target
from tasksets.common.splits import linked
from tasksets.episode import Samples
from tasksets.inputs.base import Rows

MANY_CLASSES = 256  # With more, nothing is to hold a number for each example and class.
_NO_INPUTS = torch.empty(0)
Digests = Sequence[str | None]


class Example(NamedTuple):
    """What is known of a support example beside its input.

    Attributes:
        unit_digests: Digests of its patient, its group and its input, each None where it is not known.
        soft: Its probability of each class, where raters disagree.
        description: True if it describes a class, and is no patient.
    """

    label: str
    unit_digests: Digests
    soft: Mapping[str, float] | None = None
    description: bool = False


@dataclass(frozen=True, eq=False)
class Support:
    """Prepared examples.

    Attributes:
        pool: Prepared unlabelled inputs from the same place.
        label_statistics: See `Target.label_statistics`.
    """

    inputs: Tensor = _NO_INPUTS
    examples: tuple[Example, ...] = ()
    pool: Tensor | None = None
    label_statistics: State = field(default_factory=dict)

    @cached_property
    def labels(self) -> list[str]:
        return [example.label for example in self.examples]

    @cached_property
    def patient_rows(self) -> Rows:
        """The examples that are no descriptions."""
        return np.flatnonzero([not example.description for example in self.examples])

    @cached_property
    def units(self) -> Rows:
        """A number for each example, shared by those of one patient, group or input."""
        columns = [pd.Series(each, dtype="str") for each in zip(*(e.unit_digests for e in self.examples), strict=True)]
        return linked(*columns) if columns else np.empty(0, np.intp)

    def likely_units(self, learner: Learner) -> Rows:
        """`units`, with examples of unknown patients joined where they look like visits of one."""
        rows = np.flatnonzero([not (each.unit_digests[0] or each.description) for each in self.examples])
        if len(rows) < 3:
            return self.units
        vectors = in_batches(learner, self.inputs[rows], learner.encoder.plain_vectors).cpu()
        visits = pd.Series(repeat_visits(vectors, learner.target.strata(self.labels)[rows]), rows)
        return linked(pd.Series(self.units), visits.reindex(range(len(self.examples))))

    def y(self, target: Target, classes: Sequence[str]) -> Tensor:
        y = target.encode(self.labels, classes)
        for row, example in enumerate(self.examples):
            if example.soft:
                soft = y.new_tensor([example.soft.get(name, 0.0) for name in classes])
                y[row] = soft / soft.sum()
        return y

    def samples(self, learner: Learner, classes: Sequence[str], sparse: bool = False) -> Samples:
        """On the learner's device. With `sparse`, the `y` of many classes may be a sparse tensor."""
        pool = None if self.pool is None else learner.to_device(self.pool)
        if sparse and len(classes) > MANY_CLASSES and pool is None and not any(each.soft for each in self.examples):
            y = learner.target.encode_sparse(self.labels, classes).to(learner.prior.weight)
        else:
            y = learner.to_device(self.y(learner.target, classes))
        return Samples(learner.to_device(self.inputs), y, pool, tuple(classes))

    def shots(self, target: Target, classes: Sequence[str]) -> dict[str, int]:
        numbers = target.shot_numbers(self.units)
        counts = count_patients(target, ((self.labels[row], numbers[row]) for row in self.patient_rows))
        return {name: counts[name] for name in classes}

    def patients(self, target: Target) -> Counter[str]:
        """How many patients each output has. Where they are not known, groups and copies count as one."""
        cases = ((self.labels[row], self.examples[row].unit_digests[0] or self.units[row]) for row in self.patient_rows)
        return count_patients(target, cases)

    def take(self, rows: Rows) -> Self:
        return replace(self, inputs=self.inputs[rows], examples=tuple(self.examples[row] for row in rows))

    def stored(self) -> Values:
        return {"inputs": self.inputs, "examples": self.examples, "pool": self.pool}

    @classmethod
    def restored(cls, values: Values, digests: Sequence[Digests] = ()) -> Self | None:
        """The reverse of `stored`; None if nothing was. `digests` are those that a run folder of format 1 kept."""
        if not values:
            return None
        examples = tuple(
            Example(label, digests[row] if digests else own, *rest)
            for row, (label, own, *rest) in enumerate(values["examples"])
        )
        return cls(values["inputs"], examples, values["pool"])


def count_patients(target: Target, cases: Iterable[tuple[str, object]]) -> Counter[str]:
    """How many different patients have each output, from pairs of a label and its patient."""
    pairs = {(name, patient) for label, patient in cases for name in target.outputs([label])}
    return Counter(name for name, _ in pairs)
