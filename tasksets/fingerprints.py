"""Digests by which data that a learner was trained on can be recognised."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of inputs and of patients. A guessed id can be checked against them, so they stay out of model files."""

    hashes: NDArray[np.int64]

    @classmethod
    def of(cls, cohort: Cohort) -> "Fingerprints":
        return cls(np.unique(np.concatenate([hashes[known] for hashes, known in _hashes(cohort).values()])))

    def __or__(self, other: "Fingerprints | None") -> "Fingerprints":
        return self if other is None else Fingerprints(np.union1d(self.hashes, other.hashes))

    def __deepcopy__(self, memo: object) -> "Fingerprints":
        return self

    def shared(self, cohort: Cohort) -> dict[str, int]:
        """How many of the cohort's rows have a known "input", "patient" or "group", for those that any has."""
        counts = {
            what: (np.isin(hashes, self.hashes) & known).sum() for what, (hashes, known) in _hashes(cohort).items()
        }
        return {what: int(count) for what, count in counts.items() if count}


def _hashes(cohort: Cohort) -> dict[str, tuple[NDArray[np.int64], NDArray[np.bool_]]]:
    """For each kind of evidence, a hash a row, and whether the row has any."""
    texts = {"input": pd.Series(cohort.identities, dtype="str")}
    for what in ("patient", "group"):
        # A row's number stands in for an unknown patient, and means nothing in another cohort.
        ids = cohort.column(what)
        texts[what] = what + " " + ids.mask(ids.str.startswith("row "))
    return {
        what: (pd.util.hash_pandas_object(values, index=False).to_numpy().view(np.int64), values.notna().to_numpy())
        for what, values in texts.items()
    }
