"""Choosing support and query rows from different patients, in time that does not grow with the cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tasksets.inputs.base import Rows

_ATTEMPTS = 50


@dataclass(frozen=True, eq=False)
class Pool:
    """The rows of one class, with each one's patient and unit (see `Cohort.units`).

    `unrelated` is true if no row of it shares its unit with another row of the cohort.
    """

    name: str
    rows: Rows
    patients: Rows
    units: Rows
    unrelated: bool = False

    @cached_property
    def _patients_by_unit(self) -> dict[int, int]:
        first_rows = np.unique(self.patients, return_index=True)[1]
        units, counts = np.unique(self.units[first_rows], return_counts=True)
        return dict(zip(units.tolist(), counts.tolist(), strict=True))

    @cached_property
    def patient_count(self) -> int:
        return sum(self._patients_by_unit.values())

    @property
    def unit_count(self) -> int:
        return len(self._patients_by_unit)

    @cached_property
    def most_shots(self) -> int:
        """Each shot is another patient, and one unit is kept for the queries."""
        return self.patient_count - min(self._patients_by_unit.values())

    def can_spare(self, unit: int, shots: int) -> bool:
        return self.patient_count - self._patients_by_unit[unit] >= shots

    def sample(self, rng: np.random.Generator, expected: int) -> Rows:
        """The places of more rows than are likely to be needed, in random order."""
        return rng.choice(len(self.rows), min(len(self.rows), 2 * expected), replace=False)

    def shuffled(self, rng: np.random.Generator, expected: int) -> Iterator[tuple[int, int, int]]:
        """`(row, patient, unit)` in random order. All rows are shuffled only if the first few do not suffice."""
        first = self.sample(rng, expected)
        yield from self._described(first)
        yield from self._described(rng.permutation(np.delete(np.arange(len(self.rows)), first)))

    def _described(self, places: Rows) -> Iterator[tuple[int, int, int]]:
        return zip(self.rows[places].tolist(), self.patients[places].tolist(), self.units[places].tolist(), strict=True)


def choose_rows(
    pools: Sequence[Pool], shots: Sequence[int], queries: int, rng: np.random.Generator
) -> tuple[list[list[int]], list[list[int]]] | None:
    """Per pool, `shots` support rows and 1 to `queries` query rows, with no unit on both sides.

    Returns None if the classes share so many patients that no such choice turned up.
    """
    if all(pool.unrelated for pool in pools) and len(set(pools)) == len(pools):
        # No row can be turned down, so these are the rows that the search below would find.
        drawn = [(n, pool.rows[pool.sample(rng, n + queries)].tolist()) for pool, n in zip(pools, shots, strict=True)]
        return [rows[1 : n + 1] for n, rows in drawn], [rows[:1] + rows[n + 1 : n + queries] for n, rows in drawn]
    for _ in range(_ATTEMPTS):
        streams = [pool.shuffled(rng, count + queries) for pool, count in zip(pools, shots, strict=True)]
        # One query a class comes first, so that the support set cannot use up a class.
        firsts, passed = zip(*map(_first_query, pools, shots, streams), strict=True)
        reserved = {unit for _, _, unit in firsts}
        support, used = [], set[int]()
        for count, stream, seen in zip(shots, streams, passed, strict=True):
            by_patient: dict[int, int] = {}
            for row, patient, unit in _replayed(seen, stream):
                if unit not in reserved and by_patient.setdefault(patient, row) == row:
                    used.add(unit)
                    if len(by_patient) == count:
                        break
            support.append(list(by_patient.values()))
        if all(len(rows) == count for rows, count in zip(support, shots, strict=True)):
            return support, [_queries(*each, used, queries) for each in zip(firsts, passed, streams, strict=True)]
    return None


Entry = tuple[int, int, int]


def _first_query(pool: Pool, shots: int, stream: Iterator[Entry]) -> tuple[Entry, list[Entry]]:
    passed: list[Entry] = []
    while not pool.can_spare((entry := next(stream))[2], shots):
        passed.append(entry)
    return entry, passed


def _replayed(seen: list[Entry], stream: Iterator[Entry]) -> Iterator[Entry]:
    """The entries seen so far, then new ones, which are added to `seen`."""
    yield from seen.copy()
    for entry in stream:
        seen.append(entry)
        yield entry


def _queries(first: Entry, seen: list[Entry], stream: Iterator[Entry], used: set[int], most: int) -> list[int]:
    rows = [first[0]]
    free = (row for row, _, unit in _replayed(seen, stream) if unit not in used)
    while len(rows) < most and (row := next(free, None)) is not None:
        rows.append(row)
    return rows
