"""Digests by which data that a model has seen can be recognised."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from tasksets.cohort import Cohort

Hashes = NDArray[np.int64]
Summary = NDArray[np.bool_]
_LOAD = 0.7  # Keys for each bit of a summary, at most. A stranger's key then finds its bit set 3 to 5 times in 10.
# How unlikely by chance a cohort's hits must be: if all of its keys hit, and if only many do.
_ALL, _MANY = 1e-2, 1e-4


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes of inputs and of patients. A guessed id can be checked against them, so they stay out of model files.

    Attributes:
        complete: False if more data was seen than `hashes` cover.
        keys: Two hashes for each patient, of the id and of one input, from which a summary is made.
        summaries: Crowded Bloom filters of such keys, for data whose hashes are not at hand. One is too coarse to
            confirm any one patient, so a model file may hold it.
    """

    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.int64))
    complete: bool = True
    keys: Hashes = field(default_factory=lambda: np.empty(0, np.int64))
    summaries: tuple[Summary, ...] = ()

    @classmethod
    def of(cls, cohort: Cohort) -> "Fingerprints":
        evidence = _evidence(cohort)
        texts = pd.concat(evidence)
        if cohort.has_column("dataset"):  # A combined cohort's patients must be known by their own ids too.
            texts = pd.concat([texts, texts.str.replace("^(patient |group )[^/]*/", r"\1", regex=True)])
        return cls(np.unique(_hashed(texts)), keys=np.union1d(*_keys(cohort, evidence)))

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        hashes, keys = np.union1d(self.hashes, other.hashes), np.union1d(self.keys, other.keys)
        return Fingerprints(hashes, self.complete and other.complete, keys, self.summaries + other.summaries)

    def __deepcopy__(self, memo: object) -> "Fingerprints":
        return self

    def shared(self, cohort: Cohort) -> dict[str, int]:
        """How many of the cohort's rows have a known "input", "patient", "group" or "row", for those that any has."""
        counts = {what: int(np.isin(_hashed(texts), self.hashes).sum()) for what, texts in _evidence(cohort).items()}
        return {what: count for what, count in counts.items() if count > (0.6 * len(cohort) if what == "row" else 0)}

    def summarised(self) -> tuple[Summary, ...]:
        """The summaries, with one of `keys` added.

        Its size is a power of two and it has no salt, so that several files of the same patients err alike, and
        confirm no more together than the finest does alone.
        """
        if not len(self.keys):
            return self.summaries
        bits = np.zeros(2 ** int(np.ceil(np.log2(len(self.keys) / _LOAD))), bool)
        bits[self.keys % len(bits)] = True
        return (*self.summaries, bits)

    def probably_saw(self, cohort: Cohort) -> bool:
        """Whether more of the cohort's patients, or of their inputs, are in a summary than chance explains."""
        by_sort = _keys(cohort, _evidence(cohort)) if self.summaries else []
        for bits in self.summaries:
            for keys in (*by_sort, np.union1d(*by_sort)):
                hits = int(bits[keys % len(bits)].sum())
                limit = _ALL if hits == 2 * len(by_sort[1]) else _MANY
                if hits and scipy.special.bdtrc(hits - 1, len(keys), bits.mean()) < limit:
                    return True
        return False


def _evidence(cohort: Cohort) -> dict[str, pd.Series]:
    texts = {"input": pd.Series(cohort.identities, dtype="str")}
    texts |= {what: f"{what} " + cohort.known(what) for what in ("patient", "group")}
    # Where neither tells, the same values under the same row number may. That can be chance, but not for most rows.
    return texts | {"row": _rows(cohort, texts["input"].isna() & texts["patient"].isna())}


def _rows(cohort: Cohort, wanted: pd.Series) -> pd.Series:
    rows = np.flatnonzero(wanted)
    keys = pd.Series(cohort.source.keys(cohort.rows[rows]), rows, dtype="str")
    return keys + cohort.column("patient") + cohort.column("label")


def _keys(cohort: Cohort, evidence: dict[str, pd.Series]) -> list[Hashes]:
    """The patients' ids, and one input of each. With all of a patient's inputs, a summary could confirm the patient."""
    inputs = evidence["input"].fillna(_rows(cohort, evidence["input"].isna())).dropna()
    chosen = pd.Series(_hashed(inputs), inputs.index).groupby(cohort.column("patient")).min()
    return [np.unique(_hashed(evidence["patient"])), np.unique(chosen.to_numpy(np.int64))]


def _hashed(texts: pd.Series) -> Hashes:
    return pd.util.hash_pandas_object(texts.dropna(), index=False).to_numpy().view(np.int64)
