"""Augmentation as views: records of a change to a picture, which can be drawn again and applied on any device."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple
from uuid import uuid4

import torch
from torch import Tensor

from tasksets.common.distortions import DRAWS, MILD, RECIPES, Distortion, distorted
from tasksets.common.errors import InputError

MODALITIES = tuple(MILD)
Transform = Callable[[Tensor], Tensor]


class View(NamedTuple):
    """A change to one picture. The default changes nothing.

    Attributes:
        turns: Quarter turns, which make a new class.
        hue: Thirds of the colour circle, which make a new class.
        modality: Whose random distortion to apply: one of `MODALITIES`, or "any" for what is harmless in all.
        number: 0 for no distortion. Otherwise, which of the picture's few fixed ones a frozen network gets and caches.
        seed: Of the distortion that a network that trains gets.
        transform: A user's function of one picture `[C, H, W]`, such as one of torchvision's transforms.
        strong: Distort as much as pretraining does, for classes that are made of one picture each.
    """

    turns: int = 0
    hue: int = 0
    modality: str = ""
    number: int = 0
    seed: int = 0
    transform: Transform | None = None
    strong: bool = False

    @property
    def distortion(self) -> Distortion | None:
        """The limits of its random distortion, if it has one."""
        if not (self.modality and self.number):
            return None
        return (RECIPES if self.strong else MILD).get(self.modality, RECIPES[None])

    def fixed(self, content: str) -> "View":
        """This view for a frozen network. The seed comes from `number` and a digest of the picture's `content`."""
        return self._replace(seed=zlib.crc32(content.encode(), self.number)) if self.number else self

    @property
    def key(self) -> str:
        """What the cache calls a `fixed` view. Nothing names what a user's function does, so its key never repeats."""
        if self.transform:
            return uuid4().hex
        return repr((self.turns, self.hue, self.distortion or "", self.number))


def apply_views(pictures: Tensor, views: Sequence[View] | None) -> Tensor:
    """Pictures `[n, C, H, W]` from 0 to 1, each changed by its own view, on their device and without waiting for it."""
    if not views or all(view == View() for view in views):
        return pictures
    changes = [(view.turns, view.hue, view.distortion, id(view.transform)) for view in views]
    return by_groups(pictures.unbind(), changes, lambda some, indices: _changed(some, [views[i] for i in indices]))


def by_groups(
    items: Sequence[Tensor], keys: Sequence[Hashable], function: Callable[[Tensor, list[int]], Tensor]
) -> Tensor:
    """The function's results for all items, stacked in their order, from one call for each key.

    It gets the stacked items of one key, and their indices. Indexing by a tensor instead would wait for a GPU.
    """
    groups = defaultdict(list)
    results: dict[int, Tensor] = {}
    for index, key in enumerate(keys):
        groups[key].append(index)
    if len(groups) == 1:
        return function(torch.stack([*items]), [*range(len(items))])
    for indices in groups.values():
        results.update(zip(indices, function(torch.stack([items[i] for i in indices]), indices), strict=True))
    return torch.stack([results[index] for index in range(len(items))])


def _changed(pictures: Tensor, views: Sequence[View]) -> Tensor:
    """The pictures under views that differ in their numbers and seeds alone."""
    view = views[0]
    if not (view.turns or view.hue or view.distortion or view.transform):
        return pictures
    if pictures.ndim != 4 or (view.turns % 2 and pictures.shape[-1] != pictures.shape[-2]):
        raise InputError("Augmentation needs square pictures, channels first. Leave it out for this input.")
    if view.hue:
        if pictures.shape[1] != 3:
            raise InputError("colours=True needs colour pictures. Use rotations=True for grey ones.")
        pictures = pictures.roll(view.hue, dims=1)
    if view.distortion:
        draws = [torch.rand(DRAWS, generator=torch.Generator().manual_seed(each.seed + each.number)) for each in views]
        pictures = distorted(pictures, view.distortion, torch.stack(draws))
    if view.transform:
        # A copy, since the function may work in place, and these may be the user's own arrays.
        transformed = [view.transform(picture) for picture in pictures.clone()]
        if not all(isinstance(each, Tensor) and each.shape == pictures.shape[1:] for each in transformed):
            raise InputError(f"augment= must return a tensor of the shape that it gets, {tuple(pictures.shape[1:])}.")
        pictures = torch.stack(transformed)
    return pictures.rot90(view.turns, dims=(2, 3)) if view.turns else pictures
