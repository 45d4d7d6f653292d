"""Choosing support and query rows from different patients, in time that does not grow with the cohort."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, tee

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort
from tasksets.inputs.base import Rows

Entry = list[int]  # A row of the cohort, its patient and its unit: see `Cohort.units`.


class Pool:
    """The rows of one class, as `entries [n, 3]`.

    Attributes:
        sizes: The number of patients in each unit.
        most_shots: Each shot is another patient, and one unit is kept for the queries.
        unrelated: True if none of its rows shares a unit with another row of the cohort.
    """

    def __init__(self, name: str, entries: Rows, unrelated: bool) -> None:
        self.name, self.entries, self.unrelated = name, entries, unrelated
        self.sizes = Counter(dict(entries[:, 1:].tolist()).values())
        self.patient_count = self.sizes.total()
        self.most_shots = self.patient_count - min(self.sizes.values())

    def sample(self, rng: np.random.Generator, expected: int) -> Rows:
        """The positions of more entries than are likely to be needed, in random order."""
        return rng.choice(len(self.entries), min(len(self.entries), 2 * expected), replace=False)

    def shuffled(self, rng: np.random.Generator, expected: int) -> Iterator[Entry]:
        """The entries in random order. All are shuffled only if the first few do not suffice."""
        first = self.sample(rng, expected)
        yield from self.entries[first].tolist()
        yield from rng.permutation(np.delete(self.entries, first, axis=0)).tolist()


def pools_of(cohort: Cohort, units: Rows, within: str | None = None, classes: str | None = "label") -> list[list[Pool]]:
    """The labelled rows: for each value of the column `within`, a pool for each value of the column `classes`."""
    entries = np.column_stack([np.arange(len(cohort)), pd.factorize(cohort.column("patient"))[0], units])
    alone = np.bincount(units)[units] == 1
    tasks, names = (cohort.column(column) if column else "" for column in (within, classes))
    rows = pd.DataFrame({"task": tasks, "name": names, "label": cohort.column("label")}).dropna()
    return [
        [Pool(str(name), entries[own], alone[own].all()) for name, own in task.groupby("name").groups.items()]
        for _, task in rows.groupby("task")
    ]


def choose_rows(
    pools: Sequence[Pool], shots: list[int], queries: int, rng: np.random.Generator, attempts: int = 50
) -> tuple[list[list[int]], list[list[int]]] | None:
    """Per pool, `shots` support rows and 1 to `queries` query rows, with no unit on both sides.

    Returns None if the classes share so many patients that no such choice turned up in so many `attempts`.
    """
    if all(pool.unrelated for pool in pools) and len(set(pools)) == len(pools):
        # No row can be turned down, so these are the rows that the search below would find.
        drawn = [
            (n, pool.entries[pool.sample(rng, n + queries), 0].tolist()) for pool, n in zip(pools, shots, strict=True)
        ]
        return [rows[1 : n + 1] for n, rows in drawn], [rows[:1] + rows[n + 1 : n + queries] for n, rows in drawn]
    for _ in range(attempts):
        # Each pool is read three times in one random order: for a first query, the examples and the other queries.
        # One query a class comes first, so that the support set cannot use up a class.
        orders, firsts = [], []
        for pool, count in zip(pools, shots, strict=True):
            entries, *later = tee(pool.shuffled(rng, count + queries), 3)
            firsts.append(next(entry for entry in entries if pool.patient_count - pool.sizes[entry[2]] >= count))
            orders.append(later)
        reserved, used, support = {unit for _, _, unit in firsts}, set(), []
        for count, (entries, _) in zip(shots, orders, strict=True):
            by_patient: dict[int, int] = {}
            for row, patient, unit in entries:
                if unit not in reserved and by_patient.setdefault(patient, row) == row:
                    used.add(unit)
                    if len(by_patient) == count:
                        break
            support.append(list(by_patient.values()))
        if list(map(len, support)) == shots:
            query = []
            for (first, _, _), (_, entries) in zip(firsts, orders, strict=True):
                free = (row for row, _, unit in entries if unit not in used and row != first)
                query.append([first, *islice(free, queries - 1)])
            return support, query
    return None
