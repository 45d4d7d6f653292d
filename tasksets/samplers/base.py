"""What every sampler offers."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from torch.utils.data import Dataset

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows


class Episodes(Dataset[Episode[Draw]]):
    """Episode `i` depends on the seed and `i` alone.

    Attributes:
        options: The constructor's keywords.
        ways, shots: The least and the most classes and examples that an episode has.
        label_types: The types of label that it can draw from; empty for any.
        made_up: True if the labels are the sampler's own invention, and mean nothing outside an episode.
    """

    label_types: ClassVar[tuple[str, ...]] = ()
    made_up: ClassVar[bool] = False
    ways: tuple[int, int] = (1, 1)
    shots: tuple[int, int]
    _least: ClassVar = {"ways": 1, "shots": 1, "queries": 1, "count": 1, "seed": 0, "locations": 1, "views": 1}
    _ranges: ClassVar[tuple[str, ...]] = ()  # The options that may be a pair.

    def __init__(self, cohort: Cohort, **options: Any) -> None:
        if self.label_types and not self.made_up and cohort.label_type not in self.label_types:
            raise InputError(
                f"{type(self).__name__} need labels of the type {listed(self.label_types)}, and these are "
                f'"{cohort.label_type}". Read the cohort with label_type=, or use other episodes.'
            )
        for name, least in self._least.items():
            if options.get(name) is not None:
                span, most_numbers = np.atleast_1d(options[name]), 2 if name in self._ranges else 1
                wrong = span.dtype.kind not in "iu" or not 1 <= len(span) <= most_numbers
                if wrong or not least <= span[0] <= span[-1]:
                    also = ", or a range (least, most)" if most_numbers == 2 else ""
                    raise InputError(f"{name}={options[name]!r} must be a whole number of at least {least}{also}.")
        self.cohort, self.options = cohort, options
        self.queries, self.count, self.seed = options.get("queries", 1), options["count"], options["seed"]

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        """Whether these are the usual episodes for the cohort."""
        return cohort.label_type in cls.label_types

    def choose(self, index: int) -> tuple[Rows, Rows]:
        """The support and query samples of episode `index`, as rows of the cohort."""
        support, query = self.draw(index)
        return support.rows, query.rows

    def draw(self, index: int) -> Episode[Draw]:
        """Episode `index`, which may lie past `count`."""
        raise NotImplementedError

    def over(self, cohort: Cohort, **changes: Any) -> Self:
        """The same kind of episodes from another cohort."""
        return type(self)(cohort, **self.options | changes)

    def unaugmented(self, purpose: str) -> Self:
        """These episodes, if their inputs and labels are the cohort's own. `purpose` is such as "saved"."""
        if self.made_up:
            raise InputError(f"These episodes make up their labels, and cannot be {purpose}. Give labelled rows.")
        for name in ("rotations", "colours", "interpolate", "augment"):
            if self.options.get(name):
                raise InputError(f"Only real inputs and classes can be {purpose}. Leave {name}= out of these episodes.")
        return self

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Episode[Draw]]:
        return map(self.draw, range(self.count))

    def __getitem__(self, index: int) -> Episode[Draw]:
        return self.draw(range(self.count)[index])
