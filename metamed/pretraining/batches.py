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
from tasksets.common.distortions import DRAWS, Distortion, distorted
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows

_MOST_BYTES = 2**30  # Of resized pictures in memory. Others are read again when they are needed.


class Pictures:
    """A cohort's pictures at an encoder's size, from 0 to 1. All are read once now, so that none fails hours later.

    Args:
        captions: A vector for each picture's text, `[n, width]`.
    """

    def __init__(self, cohort: Cohort, encoder: PictureEncoder, captions: Tensor | None = None) -> None:
        source, self.device = cohort.source.as_pictures(), device_of(encoder)
        self.captions = torch.empty(len(cohort), 0) if captions is None else captions

        def read(place: int) -> Tensor:
            frames = encoder.pixels.preprocess(source.frames(cohort.rows[place], encoder.window))
            shown = frames.flatten(1).std(dim=1) > 1e-4  # Volumes are often padded with blank slices.
            return frames[shown] if shown.any() else frames

        faults, largest, self._depths = [], 1, np.zeros(len(cohort), int)
        for place in tqdm(range(len(cohort)), "Reading", unit="sample", disable=None, delay=1, leave=False):
            try:
                frames = read(place)
                largest, self._depths[place] = max(largest, frames.nbytes), len(frames)
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))
        self._frames: Callable[[int], Tensor] = lru_cache(_MOST_BYTES // largest)(read)
        self._patients = pd.factorize(cohort.column("patient"))[0]
        self._by_patient = pd.Series(self._patients).groupby(self._patients).indices

    def __len__(self) -> int:
        return len(self._patients)

    @cached_property
    def sample(self) -> Tensor:
        """Two pictures, by which to size layers."""
        return self.load(np.arange(2), np.random.default_rng(0))

    def require_slices(self, count: int, objective: str) -> None:
        if np.median(self._depths) < count:
            raise InputError(
                f"{objective} needs volumes of {count} slices or more, and most of these inputs have fewer. Use simclr."
            )

    def slices(self, rows: Rows, count: int, reach: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """`count` slices of each volume in their order, `[count, n, channels, size, size]`, and whether it has so many.

        They lie within the share `reach` of its depth.
        """
        chosen = []
        for frames in map(self._frames, rows.tolist()):
            span = min(len(frames), max(count, round(reach * len(frames))))
            places = rng.integers(len(frames) - span + 1) + np.sort(rng.choice(span, count, replace=span < count))
            chosen.append(frames[places])
        return torch.stack(chosen, dim=1).to(self.device), torch.tensor(self._depths[rows] >= count, device=self.device)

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

    def view(self, recipe: Distortion | None = None) -> Tensor:
        """A new distortion of each picture."""
        return distorted(self.pictures, recipe or self.recipe, self.uniform(DRAWS))

    @property
    def captions(self) -> Tensor:
        return self.source.captions[self.rows].to(self.source.device)

    def slice_views(self, count: int, reach: float = 1.0) -> tuple[Tensor, Tensor]:
        """What `Pictures.slices` gives, distorted, as `[count * n, ...]`: every volume's first slice, and so on."""
        slices, distinct = self.source.slices(self.rows, count, reach, self.rng)
        return torch.cat([distorted(each, self.recipe, self.uniform(DRAWS)) for each in slices]), distinct

    def partner_view(self) -> Tensor:
        """A distortion of another picture of each one's patient."""
        partners = self.source.load(self.source.partners(self.rows, self.rng), self.rng)
        return distorted(partners, self.recipe, self.uniform(DRAWS))
