"""Batches of unlabelled pictures, by index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm.auto import tqdm

from metamed.core.modules import device_of
from metamed.encoders.pictures.base import PictureEncoder
from tasksets.cohort import Cohort
from tasksets.common.distortions import DRAWS, Recipe, distorted
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows

_MOST_BYTES = 2**30  # Of resized pictures in memory. Others are read again when they are needed.


class Pictures:
    """A cohort's pictures at an encoder's size, from 0 to 1. All are read once now, so that none fails hours later."""

    def __init__(self, cohort: Cohort, encoder: PictureEncoder) -> None:
        source, self.device = cohort.source.as_pictures(), device_of(encoder)

        def read(place: int) -> Tensor:
            return encoder.pixels.preprocess(source.frames(cohort.rows[place], encoder.window))

        faults, largest = [], 1
        for place in tqdm(range(len(cohort)), "Reading", unit="sample", disable=None, delay=1, leave=False):
            try:
                largest = max(largest, read(place).nbytes)
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))
        self._frames: Callable[[int], Tensor] = lru_cache(_MOST_BYTES // largest)(read)
        self._patients = pd.factorize(cohort.column("patient"))[0]
        self._by_patient = pd.Series(self._patients).groupby(self._patients).indices

    def __len__(self) -> int:
        return len(self._patients)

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
    recipe: Recipe
    rng: np.random.Generator

    def uniform(self, *shape: int) -> Tensor:
        """Random numbers `[n, *shape]` from 0 to 1."""
        return torch.from_numpy(self.rng.random((len(self.rows), *shape), np.float32)).to(self.source.device)

    @cached_property
    def pictures(self) -> Tensor:
        return self.source.load(self.rows, self.rng)

    def view(self, recipe: Recipe | None = None) -> Tensor:
        """A new distortion of each picture."""
        return distorted(self.pictures, recipe or self.recipe, self.uniform(DRAWS))

    def partner_view(self) -> Tensor:
        """A distortion of another picture of each one's patient."""
        partners = self.source.load(self.source.partners(self.rows, self.rng), self.rng)
        return distorted(partners, self.recipe, self.uniform(DRAWS))
