"""Points within pictures as inputs, which is how segmentation reaches a learner."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tasksets.common.registry import register
from tasksets.inputs.base import PictureSource, Rows, Source
from tasksets.inputs.pictures import PictureSchema


@dataclass(eq=False, repr=False)
class Locations(Source):
    """Points within pictures.

    Attributes:
        owners: Each point's row of `pictures`.
        points: `[n, 3]`: frame, down and across, each from 0 to 1.
        thinnest: The thickness of the thinnest organ that they were drawn from, as a share of the picture's width.
    """

    kind = "location"
    pictures: PictureSource
    owners: Rows
    points: NDArray[np.float32]
    thinnest: float = 1

    def __len__(self) -> int:
        return len(self.owners)

    def load(self, row: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self.pictures.frames(self.owners[row]), self.points[row]

    def take(self, rows: Rows) -> "Locations":
        return Locations(self.pictures, self.owners[rows], self.points[rows], self.thinnest)

    def keys(self, rows: Rows) -> list[str]:
        return [
            f"{owner} {point}" for owner, point in zip(self.identities(rows), self.points[rows].tolist(), strict=True)
        ]

    def identities(self, rows: Rows) -> list[str | None]:
        """The picture's, so that all of its points stay on one side."""
        owners, indices = np.unique(self.owners[rows], return_inverse=True)
        return np.array(self.pictures.identities(owners), object)[indices].tolist()


@register(Locations.kind)
class LocationSchema(PictureSchema):
    """A model of points is given whole pictures, and outlines them."""

    default_encoder = timm_encoder = "dense"
    description = "pictures to outline"
    baggable = False

    @classmethod
    def claim(cls, *_: object, **__: object) -> None:
        """A sheet holds pictures and their masks."""

    def encoded_kind(self, source: Source) -> str:
        return self.kind if isinstance(source, PictureSource) else source.kind


def centres(voxels: NDArray[np.intp], shape: tuple[int, ...]) -> NDArray[np.float32]:
    """The points at the centres of voxels, given their indices in a flattened array `[frames, height, width]`."""
    return ((np.stack(np.unravel_index(voxels, shape), axis=1) + 0.5) / shape).astype(np.float32)
