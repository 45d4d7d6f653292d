"""A class for each pixel."""

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from metamed.targets.base import Embedder, Labels, Outputs, Target, Tensors
from metamed.targets.classes import Classes
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import Rows
from tasksets.samplers.organs import BACKGROUND_POINTS, located, points_of, thinnest_organ
from tasksets.scans.masks import FIT, mask_in, organs_in, renumbered

_NAMED = "named "  # Before a segment's name, in the label statistics.
_POINTS = 500  # Of each organ, from all the masks together.
_BACKGROUND_WEIGHT = 4.0  # In organs. With less, organs spill over their edges.


class Masks(Classes):
    """Points of the masks become rows, whose classes are the masks' values. The first is the background."""

    name = label_type = "mask"
    validation_episodes = 30
    fallback = Target.fallback

    def examples(self, learner: Embedder, cohort: Cohort) -> Cohort:
        if cohort.kind == "location" or not len(cohort):
            return cohort
        most = min(_POINTS, learner.most_examples // (BACKGROUND_POINTS + 4))
        table = cohort.table
        count = max(most // len(cohort), min(most, 4))
        outlined = enumerate(table["label"].notna())
        masks = (mask_in(table, row) if has else np.zeros((1, 4, 4), np.int32) for row, has in outlined)
        points = [points_of(mask, count, np.random.default_rng(0)) for mask in masks]
        return located(cohort, points, thinnest_organ(cohort))

    def shot_numbers(self, units: Rows) -> Rows:
        return units

    def output_names(self, labels: Labels, known: Outputs, has_pool: bool) -> list[str]:
        if len(values := sorted({*labels, *known})) < 2 or values[0] != "0":
            raise InputError("The masks must show an organ, and some background, whose value is 0. Check them.")
        return values

    def superseded(self, same_row: np.ndarray, same_input: np.ndarray) -> np.ndarray:
        return same_input

    def matched(self, cohort: Cohort, known: Outputs, statistics: Tensors, notes: list[str]) -> Cohort:
        organs = {int(value): "" for value in (*known, *statistics) if value.isdigit() and value != "0"}
        return cohort.with_column(FIT, renumbered(cohort.table, organs | organ_names(statistics), notes))

    def label_statistics(self, cohort: Cohort, earlier: Tensors) -> Tensors:
        """Each named organ's number; and by number, the size of its smallest real piece over that of its largest."""
        named = {_NAMED + name: torch.tensor(number) for number, name in organs_in(cohort.table).items() if name}
        found = earlier | named
        for row in range(len(cohort)):
            mask = mask_in(cohort.table, row)
            for value in np.unique(mask[mask > 0]).tolist():
                sizes = np.sort(np.bincount(scipy.ndimage.label(mask == value)[0].ravel())[1:])
                ratio = sizes[sizes.cumsum() > 0.02 * sizes.sum()][0] / sizes[-1]
                found[str(value)] = torch.tensor(min(float(ratio), float(found.get(str(value), 1))))
        return found

    def weights(self, y: Tensor) -> Tensor:
        proportions = y / y.sum(dim=0).clamp(min=1e-12)
        weights = proportions.sum(dim=1) + (_BACKGROUND_WEIGHT - 1) * proportions[:, 0]
        return weights / weights.mean()

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """The organs' mean Dice coefficient among these points."""
        called = functional.one_hot(answers.argmax(dim=1), y.shape[1])
        dice = (2 * (called * y).sum(dim=0) + 1e-6) / ((called + y).sum(dim=0) + 1e-6)
        return dice[1:].mean()


def organ_names(statistics: Tensors) -> dict[int, str]:
    """By number, the organs that the examples' masks name, from their `label_statistics`."""
    return {int(number): key.removeprefix(_NAMED) for key, number in statistics.items() if key.startswith(_NAMED)}
