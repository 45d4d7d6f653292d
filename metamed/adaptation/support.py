"""A support set, as a predictor keeps it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.encoders.base import Encoder
from tasksets.cohort import Cohort
from tasksets.sources.base import Rows
from tasksets.splits import linked


@dataclass(frozen=True, eq=False)
class Support:
    """Prepared examples.

    Attributes:
        ties: For each example, text that it shares with those of its patient, group or identical input. A file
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
        # A row's number stands in for an unknown patient, and means nothing in another cohort.
        people = (
            [None if name.startswith("row ") else name for name in cohort.column(c)] for c in ("patient", "group")
        )
        ties = tuple(zip(*people, cohort.identities, strict=True))
        return replace(self, inputs=inputs, labels=self.labels + tuple(labels), ties=self.ties + ties)

    def joined_with(self, encoder: Encoder, more: Tensor) -> Tensor:
        return encoder.join(self.inputs, more) if self.labels else more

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
