"""Telling an input of another sort altogether from an ordinary one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.nn.fitted import Fitted
from metamed.nn.functional import class_means, squared_distances
from tasksets.inputs.base import Rows

_MOST_CENTRES = 64
# An ordinary input lies within this many times the distance that 95% of known ones keep to, ...
_MARGIN = 1.15
# ... or within this share of a vector's length, which leaves room for new classes and sites beside a uniform cohort.
_LEAST_RADIUS = 0.45


@dataclass(frozen=True)
class NoveltyMetadata:
    """Whether the centre is one patient's mean vector, which makes a model file private."""

    one_patient: bool = False


class Novelty(Fitted):
    """A few centres of known inputs' `Encoder.plain_vectors`, and how far from them ordinary inputs lie.

    Its methods take those `vectors [n, d]`, with a number for each one's class and for its patient.
    """

    metadata: NoveltyMetadata = NoveltyMetadata()
    centres: Tensor
    radius: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__("centres", "radius")
        self._buffers.update(buffers)

    def fit(self, vectors: Tensor, classes: Rows, patients: Rows) -> None:
        centres = _centres(vectors, classes, patients)
        self.centres = centres if len(centres) else vectors.mean(dim=0, keepdim=True)
        self.radius = _radius(_distances(vectors, self.centres), vectors)
        self.metadata = NoveltyMetadata(len(set(patients)) == 1)

    def with_support(self, vectors: Tensor, classes: Rows, patients: Rows) -> "Novelty":
        """A copy for a predictor, to which the inputs of this support set are ordinary too."""
        centres = torch.cat([_centres(vectors, classes, patients), mean := vectors.mean(dim=0, keepdim=True)])
        if self.centres.numel():
            centres = torch.cat([self.centres, centres])
            # A class of one patient has no centre, so the radius has to reach it.
            lone = torch.from_numpy(~_shared(classes, patients))
            reach = _distances(vectors[lone], centres).max() * _MARGIN if lone.any() else self.radius
            return Novelty(centres=centres, radius=torch.maximum(self.radius, reach))
        # Each example's distance from the mean of the others.
        apart = (vectors - mean).norm(dim=1) * len(vectors) / max(1, len(vectors) - 1)
        return Novelty(centres=centres, radius=_radius(apart, vectors))

    def far(self, vectors: Tensor) -> Tensor:
        """For each input's plain vector, whether it is far from all centres."""
        return _distances(vectors, self.centres) > self.radius


def _distances(vectors: Tensor, centres: Tensor) -> Tensor:
    """Each vector's distance to the nearest centre, `[n]`."""
    return squared_distances(vectors, centres).amin(dim=1).clamp(min=0).sqrt()


def _shared(classes: Rows, patients: Rows) -> np.ndarray:
    """Whether each row's centre has several patients. That of one patient would be that patient's record."""
    return (pd.Series(patients).groupby(classes % _MOST_CENTRES).transform("nunique") > 1).to_numpy()


def _centres(vectors: Tensor, classes: Rows, patients: Rows) -> Tensor:
    """The means of the classes that have several patients. Beyond `_MOST_CENTRES`, classes share a mean."""
    buckets = classes % _MOST_CENTRES
    members = buckets[:, None] == np.unique(buckets[_shared(classes, patients)])
    return class_means(vectors, torch.from_numpy(members).to(vectors))


def _radius(apart: Tensor, vectors: Tensor) -> Tensor:
    return torch.maximum(_MARGIN * apart.quantile(0.95), _LEAST_RADIUS * vectors.norm(dim=1).mean())
