"""Augmentation as numbered views, so that an augmented picture can be cached and drawn again."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from tasksets.common.distortions import DRAWS, RECIPES, distorted
from tasksets.common.errors import InputError

MODALITIES = tuple(filter(None, RECIPES))
STRONG = {f"strong {modality}": recipe for modality, recipe in RECIPES.items()}


class View(NamedTuple):
    """A fixed change to a picture; the default changes nothing.

    Attributes:
        turns: Quarter turns, which make a new class.
        hue: Thirds of the colour circle, which make a new class.
        modality: Whose random changes to apply, within a class; or a key of `STRONG`, where there are no labels.
        number: Which of them; 0 is none.
    """

    turns: int = 0
    hue: int = 0
    modality: str = ""
    number: int = 0

    def apply(self, pictures: Tensor) -> Tensor:
        """Change pictures `[n, C, H, W]` whose values run from 0 to 1."""
        if self == View():
            return pictures
        if pictures.ndim != 4 or (self.turns % 2 and pictures.shape[-1] != pictures.shape[-2]):
            raise InputError("Augmentation needs square pictures, channels first. Leave it out for this input.")
        if self.hue:
            if pictures.shape[1] != 3:
                raise InputError("colours=True needs colour pictures. Use rotations=True for grey ones.")
            pictures = pictures.roll(self.hue, dims=1)
        if self.number and self.modality in STRONG:
            pictures = self._strongly(pictures)
        elif self.number:
            pictures = torch.stack([self._randomly(picture) for picture in pictures])
        return pictures.rot90(self.turns, dims=(2, 3))

    def _seed(self, picture: Tensor) -> int:
        """From the content, so a picture's view is the same in any cohort, batch or process."""
        return zlib.crc32(picture.numpy().tobytes(), self.number)

    def _strongly(self, pictures: Tensor) -> Tensor:
        draws = [torch.rand(DRAWS, generator=torch.Generator().manual_seed(self._seed(each))) for each in pictures]
        return distorted(pictures, STRONG[self.modality], torch.stack(draws))

    def _randomly(self, picture: Tensor) -> Tensor:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed(picture))
            return _transform(self.modality)(picture)


def apply_views(pictures: Tensor, views: Sequence[View] | None) -> Tensor:
    """Apply to each picture its own view."""
    if views is None:
        return pictures
    changed = torch.empty_like(pictures)
    for view in set(views):
        chosen = torch.tensor([each == view for each in views])
        changed[chosen] = view.apply(pictures[chosen])
    return changed


@cache
def _transform(modality: str) -> Callable[[Tensor], Tensor]:
    from torchvision.transforms import v2

    def moved(degrees: float, shift: float, zoom: tuple[float, float]) -> v2.RandomAffine:
        return v2.RandomAffine(degrees, (shift, shift), zoom, interpolation=v2.InterpolationMode.BILINEAR)

    # Skin and cells have no up or left. An eye's mirror image is the other eye. A mirrored film is a finding.
    mirrors = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    steps = {
        "dermoscopy": [*mirrors, moved(0, 0.04, (1.08, 1.25)), v2.ColorJitter(0.2, 0.2, 0.1, 0.01)],
        "microscopy": [*mirrors, moved(0, 0.02, (1.04, 1.1)), v2.ColorJitter(0.1, 0.2, 0.3, 0.04)],
        "fundus": [mirrors[0], moved(15, 0.02, (0.95, 1.1)), v2.ColorJitter(0.25, 0.2, 0.1)],
        "radiograph": [moved(7, 0.05, (0.95, 1.15)), v2.ColorJitter(0.15, 0.2)],
        "drawing": [moved(10, 0.08, (0.9, 1.1))],
    }
    return v2.Compose(steps[modality])
