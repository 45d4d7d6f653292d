"""Digests by which data that a learner was trained on can be recognised."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.cohort import Cohort


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of inputs and of patients. A guessed id can be checked against them, so they stay out of model files.

    Attributes:
        complete: False if more data was seen than they cover.
    """

    hashes: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    complete: bool = True

    @classmethod
    def of(cls, cohort: Cohort) -> "Fingerprints":
        texts = list(_evidence(cohort).values())
        if "dataset" in cohort.table:  # A combined cohort's patients must be known by their own ids too.
            texts += [f"{what} " + cohort.known(what).str.split("/", n=1).str[-1] for what in ("patient", "group")]
        return cls(np.unique(np.concatenate([_hashed(each) for each in texts])))

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        return Fingerprints(np.union1d(self.hashes, other.hashes), self.complete and other.complete)

    def __deepcopy__(self, memo: object) -> "Fingerprints":
        return self

    def shared(self, cohort: Cohort) -> dict[str, int]:
        """How many of the cohort's rows have a known "input", "patient", "group" or "row", for those that any has."""
        counts = {what: int(np.isin(_hashed(texts), self.hashes).sum()) for what, texts in _evidence(cohort).items()}
        return {what: count for what, count in counts.items() if count > (0.6 * len(cohort) if what == "row" else 0)}


def _evidence(cohort: Cohort) -> dict[str, pd.Series]:
    texts = {"input": pd.Series(cohort.identities, dtype="str")}
    texts |= {what: f"{what} " + cohort.known(what) for what in ("patient", "group")}
    # Where neither tells, the same values under the same row number may. That can be chance, but not for most rows.
    vague = np.flatnonzero(texts["input"].isna() & texts["patient"].isna())
    keys = pd.Series(cohort.source.keys(cohort.rows[vague]), vague, dtype="str")
    return texts | {"row": keys + cohort.column("patient") + cohort.column("label")}


def _hashed(texts: pd.Series) -> NDArray[np.int64]:
    return pd.util.hash_pandas_object(texts.dropna(), index=False).to_numpy().view(np.int64)
