"""Sets of instances, such as a slide's patches, as inputs."""

import hashlib
from collections.abc import Sequence

import numpy as np

from tasksets.inputs.base import Kind, Rows, Source


class Bags(Source):
    """`members` holds each bag's rows of `instances`, and `column` is the source's name for the bags."""

    kind: Kind = "bag"

    def __init__(self, instances: Source, members: Sequence[Rows], column: str = "bag") -> None:
        self.instances, self.members, self.column = instances, list(members), column

    def __len__(self) -> int:
        return len(self.members)

    def take(self, rows: Rows) -> "Bags":
        return Bags(self.instances, [self.members[row] for row in rows], self.column)

    def flat(self, rows: Rows) -> tuple[Rows, list[int]]:
        """These bags' instances one after another, and how many each has."""
        members = [self.members[row] for row in rows]
        return np.concatenate([np.empty(0, np.intp), *members]), list(map(len, members))

    def keys(self, rows: Rows) -> list[str]:
        return [_digest(keys) for keys in self._by_bag(rows, self.instances.keys(self.flat(rows)[0]))]

    def identities(self, rows: Rows) -> list[str | None]:
        found = self._by_bag(rows, self.instances.identities(self.flat(rows)[0]))
        return [_digest(telling) if (telling := [each for each in bag if each]) else None for bag in found]

    def _by_bag(self, rows: Rows, values: Sequence[str | None]) -> list[list[str]]:
        ends = np.cumsum(self.flat(rows)[1], dtype=int)
        return [part.tolist() for part in np.split(np.array(values, object), ends)[:-1]]


def _digest(keys: list[str]) -> str:
    """A bag has no order."""
    return hashlib.sha256("|".join(sorted(keys)).encode()).hexdigest()[:32]
