"""The base class of the types of label."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.inputs.base import Draft, Rows
from tasksets.sheets.values import Cells


class LabelType(ABC):
    """How labels of one type are read, listed and checked. A cohort's column `label` holds every type as text.

    Where a method takes a `table`, it has the columns label, patient, site and unit, and those that `counts_by` counts.

    Attributes:
        name: What `label_type=` calls it.
        role: The keyword of `Cohort.read` that names its column.
        input_kind: The kind of input in which samples reach an encoder, if not their own.
    """

    name: ClassVar[str]
    role: ClassVar[str] = "label"
    input_kind: ClassVar[str | None] = None

    @abstractmethod
    def parse(self, column: pd.Series, cells: Cells) -> pd.Series:
        """A column of the sheet `cells` as labels, missing where there is none. Changes are added to its notes."""

    @abstractmethod
    def of_array(self, labels: NDArray[Any]) -> Any:
        """The labels in an array `[n]`."""

    def further_columns(self, labels: pd.Series, draft: Draft, cells: Cells, time: str | None) -> dict[str, pd.Series]:
        """Any columns that say how the labels apply to their inputs. `time` is the keyword of `Cohort.read`."""
        if time:
            raise InputError('time= orders the rows of a regression. Add label_type="number", or leave it out.')
        return {}

    def exploded(self, labels: pd.Series) -> pd.Series:
        """Each class or finding that the labels name, under its row's index."""
        return labels.iloc[:0]

    def classes(self, labels: pd.Series) -> tuple[str, ...]:
        """The classes or findings that occur, sorted."""
        return tuple(sorted(set(self.exploded(labels.drop_duplicates()))))

    def class_of(self, labels: pd.Series, purpose: str) -> pd.Series:
        """Each row's one class. `purpose` says what for, as in "split by class"."""
        raise InputError(f'Labels of the type "{self.name}" cannot be {purpose}, since a row has no one class.')

    def renamed(self, labels: list[str], names: Mapping[str, str]) -> list[str]:
        """The labels with other names for some classes or findings."""
        return labels

    def matrix(self, labels: pd.Series) -> tuple[NDArray[np.float32], tuple[str, ...]]:
        """The labels as numbers `[n, outputs]`, and the outputs' names."""
        raise NotImplementedError

    def learnable(self, y: NDArray[np.float32]) -> Rows:
        """The outputs that can be learned from these rows of `matrix`."""
        return np.arange(y.shape[1])

    def leaking_columns(self, features: pd.DataFrame, labels: pd.Series, patients: pd.Series) -> dict[str, str]:
        """The features that all but state the label, each with the reason. All three share one index."""
        return {}

    def headline(self, classes: Sequence[str]) -> str:
        """A few words on the labels, such as "7 classes"."""
        return f"{self.name}s as labels"

    def summary(self, table: pd.DataFrame) -> dict[str, str]:
        """What `metamed inspect` prints of the labels and sites, by heading."""
        return {"Sites": as_grid(counts_by(table, "site"))}

    def risks(self, table: pd.DataFrame) -> list[str]:
        """What in the distribution of the labels could make a result false, in sentences."""
        return []


def counts_by(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """For each value of a column, the commonest first: how many "samples", "patients" and "groups" it has.

    The table has a column of each name whose count is wanted.
    """
    counts = table.filter(["samples", "patients", "groups"]).groupby(table[column]).nunique()
    return counts.sort_values("samples", ascending=False, kind="stable")


def as_grid(counts: pd.DataFrame) -> str:
    """The counts as text, with only the first and the last rows where there are many."""
    return counts.to_string(max_rows=40, max_colwidth=60, index_names=False) if len(counts) else ""
