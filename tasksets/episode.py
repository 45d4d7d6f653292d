"""An episode, first as the rows that a sampler drew, then as the tensors that a learner sees."""

import html
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tasksets.cohort import Cohort
from tasksets.common.images import thumbnail_html
from tasksets.common.views import View, apply_views
from tasksets.inputs.base import PictureSource, Rows

_MOST_SHOWN = 6  # In a notebook, of each class on each side.


@dataclass(eq=False)
class Samples:
    """Examples as a learner sees them.

    Attributes:
        inputs: `[n, ...]`, from the encoder's `prepare`.
        y: `[n, outputs]`, float; one-hot for classes.
        unlabelled: More inputs of the same task, for a transductive method.
        classes: The names of `y`'s columns, in training.
    """

    inputs: Tensor
    y: Tensor
    unlabelled: Tensor | None = None
    classes: tuple[str, ...] = ()


@dataclass(eq=False)
class Draw:
    """The rows that a sampler chose for one side of an episode. Nothing is loaded yet.

    Attributes:
        cohort: The chosen samples.
        rows: Their positions in the sampler's cohort.
        labels: Each one's position in `classes`.
        classes: The episode's classes. A class made by a rotation keeps its source's name.
        views: How each one is augmented, if any is.
        blend: For interpolated tasks, partner rows and the weight `[n]` that each gets.
        values: In place of `labels`: a number, `[n, 1]`, or findings, `[n, classes]`.
    """

    cohort: Cohort
    rows: Rows
    labels: Rows
    classes: tuple[str, ...]
    views: tuple[View, ...] | None = None
    blend: "tuple[Draw, Tensor] | None" = None
    values: np.ndarray | None = None

    @classmethod
    def valued(cls, cohort: Cohort, rows: ArrayLike, values: np.ndarray, names: tuple[str, ...] = ("value",)) -> "Draw":
        return cls(cohort.take(rows), np.asarray(rows), np.zeros(len(values), np.intp), names, values=values)

    @property
    def y(self) -> Tensor:
        """`[n, outputs]`; one-hot for classes."""
        if self.values is not None:
            return torch.from_numpy(self.values)
        return torch.from_numpy((self.labels[:, None] == np.arange(len(self.classes))).astype(np.float32))

    @property
    def inputs(self) -> Tensor:
        """The raw inputs, loaded now, for code outside metamed: arrays as stored, pictures as `[n, C, H, W]`."""
        inputs = apply_views(torch.from_numpy(self.cohort.source.batch(self.cohort.rows)), self.views)
        return blended(inputs, self.blend[0].inputs, self.blend[1]) if self.blend else inputs


def blended(inputs: Tensor, partners: Tensor, weights: Tensor) -> Tensor:
    """Move each input towards its partner by its weight."""
    return torch.lerp(inputs, partners, weights.to(inputs).view(-1, *[1] * (inputs.ndim - 1)))


Side = TypeVar("Side", Draw, Samples)


class Episode(NamedTuple, Generic[Side]):
    """One task: examples to adapt on, and examples of other patients to be scored on."""

    support: Side
    query: Side

    def _repr_html_(self: "Episode[Any]") -> str | None:
        """For a notebook, a row for each class: thumbnails of its pictures, or counts of other inputs."""
        if not isinstance(support := self.support, Draw) or not isinstance(query := self.query, Draw):
            return None
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{_cell(support, label)}</td><td>{_cell(query, label)}</td></tr>"
            for label, name in enumerate(support.classes if support.values is None else ["all"])
        )
        return f"<table><tr><th></th><th>Support</th><th>Queries</th></tr>{rows}</table>"


def _cell(side: Draw, label: int) -> str:
    rows, source = side.cohort.rows[side.labels == label], side.cohort.source
    if not isinstance(source, PictureSource) or source.schema.default_encoder == "table":
        return str(len(rows))
    more = f" and {len(rows) - _MOST_SHOWN} more" if len(rows) > _MOST_SHOWN else ""
    return " ".join(thumbnail_html(source.frames(row)) for row in rows[:_MOST_SHOWN]) + more
