"""Episodes as plain tensors, for a DataLoader."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from tasksets.common.errors import InputError
from tasksets.common.views import Transform, apply_views
from tasksets.episode import Draw, Episode, blended
from tasksets.inputs.arrays import channels_last


class EpisodeTensors(NamedTuple):
    """One episode's inputs `[n, ...]` and labels: int64 `[n]` for classes, and otherwise floats `[n, outputs]`."""

    support_x: Tensor
    support_y: Tensor
    query_x: Tensor
    query_y: Tensor


class TensorEpisodes(Dataset[EpisodeTensors]):
    """What `episodes.tensors()` returns. A class with too few queries repeats some, so that episodes can be stacked."""

    def __init__(self, draw: Callable[[int], Episode[Draw]], count: int, queries: int, transform: Transform | None):
        self._draw, self._count, self._queries, self._transform = draw, count, queries, transform
        self._epoch = torch.zeros((), dtype=torch.long).share_memory_()  # Persistent workers see it change.

    def set_epoch(self, epoch: int) -> None:
        """Give each epoch episodes of its own. The same epoch gives the same ones again."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> EpisodeTensors:
        support, query = self._draw(int(self._epoch) * self._count + range(self._count)[index])
        by_class = (np.flatnonzero(query.labels == label) for label in np.unique(query.labels))
        rows = torch.from_numpy(np.concatenate([np.resize(own, max(len(own), self._queries)) for own in by_class]))
        return EpisodeTensors(self._inputs(support), _labels(support), self._inputs(query)[rows], _labels(query)[rows])

    def _inputs(self, side: Draw) -> Tensor:
        transformed = []
        for index, row in enumerate(side.cohort.rows):
            batch = side.cohort.source.batch(np.array([row]))
            if batch.ndim in (3, 4):  # Pictures. Other arrays stay as they are.
                batch = np.moveaxis(channels_last(batch), -1, 1)
            (tensor,) = apply_views(torch.from_numpy(batch), side.views and [side.views[index]])
            transformed.append(self._transform(tensor) if self._transform else tensor)
        if len(shapes := {tuple(each.shape) for each in transformed}) > 1:
            raise InputError(
                f"The inputs differ in shape: {sorted(shapes)[:3]}. Give tensors() a transform that resizes."
            )
        stacked = torch.stack(transformed)
        return blended(stacked, self._inputs(side.blend[0]), side.blend[1]) if side.blend else stacked


def _labels(side: Draw) -> Tensor:
    return torch.from_numpy(side.labels).long() if side.values is None else side.y
