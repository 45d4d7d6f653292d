"""What every sampler offers."""

import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from torch.utils.data import Dataset

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import AnyPath
from tasksets.common.views import Transform
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.samplers.tensors import TensorEpisodes
from tasksets.sheets.sheet import as_text

SHEET_COLUMNS, SIDES = ("episode", "side", "row"), ("support", "query")


class Episodes(Dataset[Episode[Draw]]):
    """A torch Dataset of episodes. Episode `i` depends on the seed and `i` alone.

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

    @classmethod
    def fault_in(cls, cohort: Cohort, support: Rows, query: Rows) -> str:
        """Why these rows are no episode of this kind, as the end of a sentence; empty if they are one."""
        shared = np.intersect1d(cohort.units[support], cohort.units[query]).size
        return "has a patient, group or input on both sides" if shared else ""

    @classmethod
    def of_rows(cls, cohort: Cohort, support: Rows, query: Rows, rng: np.random.Generator) -> Episode[Draw]:
        """The episode of this kind that has these rows."""
        raise NotImplementedError

    @classmethod
    def counts(cls, side: Cohort) -> list[int]:
        """The samples of one side as `shots` counts them: in all, or for each class."""
        return [len(side)]

    def choose(self, index: int) -> tuple[Rows, Rows]:
        """The support and query samples of episode `index`, as rows of the cohort."""
        support, query = self.draw(index)
        return support.rows, query.rows

    def draw(self, index: int) -> Episode[Draw]:
        """Episode `index`, which may lie past `count`."""
        raise NotImplementedError

    def tensors(self, transform: Transform | None = None) -> TensorEpisodes:
        """These episodes as a Dataset of `(support_x, support_y, query_x, query_y)`, which a DataLoader can stack.

        Args:
            transform: Applied to each input in the worker that loads it. A picture is `[C, H, W]`, from 0 to 1.
        """
        return TensorEpisodes(self.draw, self.count, self.queries, transform)

    def over(self, cohort: Cohort, **changes: Any) -> Self:
        """The same kind of episodes from another cohort."""
        return type(self)(cohort, **self.options | changes)

    def smaller(self, shots: int, queries: int) -> Self:
        """Such episodes with at most so many examples of each class, if they have classes."""
        return self

    def unaugmented(self, purpose: str) -> Self:
        """These episodes, if their inputs and labels are the cohort's own. `purpose` is such as "saved"."""
        if self.made_up:
            raise InputError(f"These episodes make up their labels, and cannot be {purpose}. Give labelled rows.")
        for name in ("rotations", "colours", "interpolate", "augment"):
            if self.options.get(name):
                raise InputError(f"Only real inputs and classes can be {purpose}. Leave {name}= out of these episodes.")
        return self

    def save(self, path: AnyPath) -> None:
        """Write a CSV with a line for each sample of each episode, which `read_episodes` or another library can read.

        Its columns are `episode`, `side`, `row` (the position in the cohort, from 0), `label`, `path` for files, and a
        `digest` of the input. It replaces no file but an earlier sheet of episodes.
        """
        file, choose = Path(path), self.unaugmented("saved").choose
        sides = ((number, *side) for number in range(self.count) for side in zip(SIDES, choose(number), strict=True))
        frame = pd.DataFrame(sides, columns=SHEET_COLUMNS).explode("row", ignore_index=True)
        frame = frame.join(described_rows(self.cohort, frame["row"]).map(as_text))
        try:
            if file.is_file() and file.stat().st_size and not file.read_bytes().startswith(b"episode,side,row"):
                raise InputError(f'"{file}" exists, and is no sheet of episodes. Choose another name.')
            frame.to_csv(file, index=False, lineterminator="\n")
        except OSError as error:
            raise InputError(f'"{file}" cannot be written: {error.strerror or error}. Choose another place.') from error

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Episode[Draw]]:
        return map(self.draw, range(self.count))

    def __getitem__(self, index: int) -> Episode[Draw]:
        return self.draw(range(self.count)[operator.index(index)])  # A slice would pass for a seed.


def described_rows(cohort: Cohort, rows: pd.Series) -> pd.DataFrame:
    """What a sheet of episodes says of each of these rows, by which another cohort's rows are told from it."""
    positions, distinct = rows.factorize()
    some = cohort.take(distinct.astype(int))
    # A mask's label is its path, which differs between machines.
    columns = ["label"] * bool(cohort.classes) + ["path"] * ("path" in some.table)
    # The letter keeps a spreadsheet from taking a digest for a number.
    digests = "d" + pd.Series(some.identities, dtype="str").str[:15]
    return some.table[columns].assign(digest=digests).iloc[positions].set_axis(rows.index)
