"""What every sampler offers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tasksets.cohort import Cohort
from tasksets.episode import Draw, Episode
from tasksets.errors import InputError


class Episodes(Dataset[Episode[Draw]]):
    """Episode `i` depends on the seed and `i` alone.

    Attributes:
        options: The constructor's keywords.
        ways, shots: The least and the most classes and examples that an episode has.
        made_up: True if the labels are the sampler's own invention, and mean nothing outside an episode.
    """

    made_up: ClassVar[bool] = False
    ways: tuple[int, int] = (1, 1)
    shots: tuple[int, int]

    def __init__(self, cohort: Cohort, **options: Any) -> None:
        for name, value in options.items():
            least = 0 if name == "seed" else 1
            counts = name in ("ways", "shots", "queries", "count", "seed", "locations") and value is not None
            if counts and (not isinstance(value, int | np.integer) or value < least):
                raise InputError(f"{name}={value!r} must be a whole number of at least {least}.")
        self.cohort, self.options = cohort, options
        self.queries, self.count, self.seed = options.get("queries"), options["count"], options["seed"]

    def draw(self, index: int) -> Episode[Draw]:
        """Episode `index`, which may lie past `count`."""
        raise NotImplementedError

    def over(self, cohort: Cohort, **changes: Any) -> Self:
        """The same kind of episodes from another cohort."""
        return type(self)(cohort, **self.options | changes)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Episode[Draw]]:
        return map(self.draw, range(self.count))

    def __getitem__(self, index: int) -> Episode[Draw]:
        return self.draw(range(self.count)[index])


@dataclass(frozen=True, eq=False)
class Valued(Draw):
    """Rows whose labels are a number, `[n, 1]`, or findings, `[n, classes]`."""

    values: np.ndarray = field(kw_only=True)

    @property
    def y(self) -> Tensor:
        return torch.from_numpy(self.values)

    @classmethod
    def of(cls, cohort: Cohort, rows: Any, values: np.ndarray, names: tuple[str, ...] = ("value",)) -> "Valued":
        return cls(cohort.take(rows), np.asarray(rows), np.zeros(len(rows), np.intp), names, values=values)
