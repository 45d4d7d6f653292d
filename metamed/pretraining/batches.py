"""Batches of unlabelled pictures, by index."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.core.modules import device_of
from metamed.encoders.pictures.base import PictureEncoder
from tasksets.cohort import Cohort
from tasksets.common.distortions import DRAWS, Distortion, distorted
from tasksets.common.faults import for_all
from tasksets.inputs.base import Rows

_MOST_BYTES = 2**30  # Of resized pictures in memory. Others are read again when they are needed.


class Pictures:
    """A cohort's pictures at an encoder's size, from 0 to 1. All are read once now, so that none fails hours later.

    Args:
        captions: A vector for each picture's text, `[n, width]`.

    Attributes:
        depths: How many slices each input has that are not blank.
    """

    def __init__(self, cohort: Cohort, encoder: PictureEncoder, captions: Any = None) -> None:
        source, self.device = cohort.source.as_pictures(), device_of(encoder)
        self.captions = captions

        def read(index: int) -> Tensor:
            frames = encoder.pixels.preprocess(source.frames(cohort.rows[index], encoder.window))
            shown = frames.flatten(1).std(dim=1) > 1e-4  # Volumes are often padded with blank slices.
            return frames[shown] if shown.any() else frames

        self.depths = np.array(for_all(lambda index: len(read(index)), range(len(cohort)), "Reading"))
        largest = int(self.depths.max()) * read(0)[0].nbytes
        self._frames = lru_cache(_MOST_BYTES // largest)(read)
        self._patients = pd.factorize(cohort.column("patient"))[0]
        self._by_patient = pd.Series(self._patients).groupby(self._patients).indices

    def __len__(self) -> int:
        return len(self._patients)

    @cached_property
    def sample(self) -> Tensor:
        """Two pictures, by which to size layers."""
        return self.load(np.arange(2), np.random.default_rng(0))

    def slices(self, rows: Rows, count: int, reach: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """`count` slices of each volume in their order, `[count, n, channels, size, size]`, and whether it has so many.

        They lie within the share `reach` of its depth.
        """
        chosen = []
        for frames in map(self._frames, rows.tolist()):
            span = min(len(frames), max(count, round(reach * len(frames))))
            indices = rng.integers(len(frames) - span + 1) + np.sort(rng.choice(span, count, replace=span < count))
            chosen.append(frames[indices])
        return torch.stack(chosen, dim=1).to(self.device), torch.tensor(self.depths[rows] >= count, device=self.device)

    def load(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """`[n, channels, size, size]`, with a slice at random of each volume."""
        inputs = map(self._frames, rows.tolist())
        return torch.stack([frames[rng.integers(len(frames))] for frames in inputs]).to(self.device)

    def partners(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """For each row another of its patient's, or itself if there is none."""
        others = (np.setdiff1d(self._by_patient[self._patients[row]], row) for row in rows)
        return np.array([rng.choice(each) if len(each) else row for row, each in zip(rows, others, strict=True)])

    def choose(self, count: int, rng: np.random.Generator, by_patient: bool = False) -> Rows:
        """Up to `count` different rows, or a row each of as many different patients."""
        total = len(self._by_patient) if by_patient else len(self)
        chosen = rng.choice(total, min(count, total), replace=False)
        return np.array([rng.choice(self._by_patient[each]) for each in chosen]) if by_patient else chosen


@dataclass
class Batch:
    """One step's pictures, as objectives ask for them. All that is random in them comes from `rng`."""

    source: Pictures
    rows: Rows
    recipe: Distortion
    rng: np.random.Generator

    def uniform(self, *shape: int) -> Tensor:
        """Random numbers `[n, *shape]` from 0 to 1."""
        return torch.from_numpy(self.rng.random((len(self.rows), *shape), np.float32)).to(self.source.device)

    @cached_property
    def pictures(self) -> Tensor:
        return self.source.load(self.rows, self.rng)

    def distorted(self, pictures: Tensor) -> Tensor:
        """A new distortion of each of `n` pictures."""
        return distorted(pictures, self.recipe, self.uniform(DRAWS))

    def view(self) -> Tensor:
        """A new distortion of each of the batch's pictures."""
        return self.distorted(self.pictures)

    def slice_views(self, count: int, reach: float = 1.0) -> tuple[Tensor, Tensor]:
        """What `Pictures.slices` gives, distorted, as `[count * n, ...]`: every volume's first slice, and so on."""
        slices, distinct = self.source.slices(self.rows, count, reach, self.rng)
        return torch.cat(list(map(self.distorted, slices))), distinct
