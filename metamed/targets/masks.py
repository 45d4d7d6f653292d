"""A class for each pixel."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from metamed.targets.classes import Classes
from tasksets.cohort import Cohort
from tasksets.samplers.organs import BACKGROUND_POINTS, located, points_of
from tasksets.scans.masks import read_mask

if TYPE_CHECKING:
    from metamed.learners.base import Learner

_POINTS = 600  # Of each organ, from all the masks together.
_BACKGROUND_WEIGHT = 4.0  # In organs. With less, organs spill over their edges.


class Masks(Classes):
    """Points of the masks become rows, whose classes are the masks' values. The first is the background."""

    name = "mask"

    def examples(self, learner: "Learner", cohort: Cohort) -> Cohort:
        if cohort.kind == "location" or not len(cohort):
            return cohort
        most = min(_POINTS, learner.most_examples // (BACKGROUND_POINTS + 4))
        paths, count = cohort.column("label"), max(most // len(cohort), min(most, 4))
        masks = (read_mask(path) if isinstance(path, str) else np.zeros((1, 4, 4), np.int32) for path in paths)
        return located(cohort, [points_of(mask, count, np.random.default_rng(0)) for mask in masks])

    def weights(self, y: Tensor) -> Tensor:
        shares = y / y.sum(dim=0).clamp(min=1e-12)
        weights = shares.sum(dim=1) + (_BACKGROUND_WEIGHT - 1) * shares[:, 0]
        return weights / weights.mean()

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """The organs' mean Dice coefficient among these points."""
        called = torch.zeros_like(y).scatter(1, answers.argmax(dim=1, keepdim=True), 1)[:, 1:]
        return ((2 * (called * y[:, 1:]).sum(dim=0) + 1e-6) / ((called + y[:, 1:]).sum(dim=0) + 1e-6)).mean()


def smallest_pieces(cohort: Cohort) -> dict[str, float]:
    """For each organ, its smallest piece's size over its largest's in any mask, stray specks apart."""
    found: dict[str, float] = {}
    for mask in map(read_mask, cohort.column("label")):
        for value in np.unique(mask[mask > 0]).tolist():
            sizes = np.sort(np.bincount(ndimage.label(mask == value)[0].ravel())[1:])
            ratio = sizes[sizes.cumsum() > 0.02 * sizes.sum()][0] / sizes[-1]
            found[str(value)] = min(float(ratio), found.get(str(value), 1.0))
    return found
