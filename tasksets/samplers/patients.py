"""Episodes in which a task is a patient."""

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.labels.number import NO_TIME
from tasksets.samplers.base import Episodes


class PatientEpisodes(Episodes):
    """From a few of a patient's early records, predict a number in their later ones.

    Args:
        shots: Support examples. By default 5, or what half of the patients have to give.
        queries: The most later records.
        early: The share of a patient's records, from the first on, that the support set is drawn from.
        ordered: False where records have no order. By default True, unless the cohort was read with time="none".

    >>> cohort = Cohort.from_arrays(np.eye(8), np.arange(8) / 4, patients=[1] * 8, times=range(8))
    >>> support, query = PatientEpisodes(cohort, shots=2)[0]
    >>> sorted(support.rows.tolist()), query.y.shape
    ([0, 1], torch.Size([6, 1]))
    """

    label_types = ("number",)

    def __init__(
        self,
        cohort: Cohort,
        *,
        shots: int | None = None,
        queries: int = 15,
        count: int = 1000,
        seed: int = 0,
        early: float = 0.25,
        ordered: bool | None = None,
    ) -> None:
        super().__init__(cohort, shots=shots, queries=queries, count=count, seed=seed, early=early, ordered=ordered)
        if not 0 < early < 1:
            raise InputError(f"early={early} must lie between 0 and 1.")
        column = cohort.reading.columns.get("time")
        self._ordered = column != NO_TIME if ordered is None else ordered
        if self._ordered and column in (None, NO_TIME):
            raise InputError(
                "A patient's later records must not serve to predict earlier ones, and no column of times is known. "
                'Read the cohort with time= (times= for arrays), or with time="none" if the records have no order.'
            )
        self._values = cohort.column("label").to_numpy(np.float32, na_value=np.nan)[:, None]
        times = cohort.column("time") if self._ordered else pd.Series(range(len(cohort)))
        times = times[cohort.column("label").notna()].dropna().sort_values(kind="stable")
        records = [own for _, own in times.groupby(cohort.column("patient"))]
        # Records of one moment stay on one side.
        spare = [own.searchsorted(own.iloc[-1]) for own in records]
        wanted = shots or int(np.clip(np.median(spare or [0]), 1, 5))
        self.shots, self._patients = (wanted, wanted), []
        for own, most in zip(records, spare, strict=True):
            if most >= wanted:
                last = np.clip(round(early * len(own)), wanted, most) - 1
                self._patients.append((own.index.to_numpy(), own.searchsorted(own.iloc[last], "right")))
        if not self._patients:
            raise InputError(
                f"No patient has {counted(wanted, 'labelled record')} and a later one; the most is {max([0, *spare])}. "
                "Use fewer shots, or name the patients with patient=."
            )

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        """Only where most patients have 3 records."""
        return super().suits(cohort) and cohort.column("patient").value_counts().median() >= 3

    @classmethod
    def fault_in(cls, cohort: Cohort, support: Rows, query: Rows) -> str:
        taught, asked = cohort.take(support), cohort.take(query)
        if len({*taught.column("patient"), *asked.column("patient")}) > 1 or np.intersect1d(support, query).size:
            return "is not of one patient's different records"
        column = cohort.reading.columns.get("time")
        ordered = column == NO_TIME or (column and taught.column("time").max() < asked.column("time").min())
        return "" if ordered else "has examples that are not known to be earlier than its queries"

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        rows, cut = self._patients[rng.integers(len(self._patients))]
        if not self._ordered:
            rows, cut = rng.permutation(rows), self.shots[1]
        support = rng.choice(rows[:cut], self.shots[1], replace=False)
        query = rng.choice(rows[cut:], min(self.queries, len(rows) - cut), replace=False)
        return Episode(*(Draw.valued(self.cohort, each, self._values[each]) for each in (support, query)))
