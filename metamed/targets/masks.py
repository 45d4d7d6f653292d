"""A class for each pixel."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from metamed.core.mask_files import write_mask
from metamed.core.output import private_folder
from metamed.core.randomness import seeded
from metamed.targets.base import Embedder, Labels, Model, Request, Tensors
from metamed.targets.calibration import Calibration, HeldOut
from metamed.targets.classes import Classes
from metamed.targets.outlines import as_frames, segment
from metamed.targets.plans import planned
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.inputs.base import Rows
from tasksets.samplers.organs import BACKGROUND_POINTS, located, points_of, thinnest_organ
from tasksets.scans.geometry import Volume
from tasksets.scans.masks import FIT, mask_in, organs_in, renumbered

_NAMED = "named "  # Before a segment's name, in the label statistics.
_POINTS = 500  # Of each organ, from all the masks together.
_BACKGROUND_WEIGHT = 4.0  # In organs. With less, organs spill over their edges.


class Masks(Classes):
    """Points of the masks become rows, whose classes are the masks' values. The first is the background."""

    name, validation_episodes = "mask", 30
    offers = frozenset({"predict", "--masks"})

    def examples(self, learner: Embedder, cohort: Cohort) -> Cohort:
        if cohort.kind == "location" or not len(cohort):
            return cohort
        most = min(_POINTS, learner.most_examples // (BACKGROUND_POINTS + 4))
        table, count = cohort.table, max(most // len(cohort), min(most, 4))
        outlined = enumerate(table["label"].notna())
        masks = (mask_in(table, row) if has else np.zeros((1, 4, 4), np.int32) for row, has in outlined)
        points = [points_of(mask, count, np.random.default_rng(0)) for mask in masks]
        return located(cohort, points, thinnest_organ(cohort))

    def shots(self, labels: Labels, units: Rows) -> Counter[str]:
        """The patients that show each organ."""
        return Counter(label for label, _ in set(zip(labels, units.tolist(), strict=True)))

    def output_names(self, labels: Labels, known: Sequence[str], has_pool: bool) -> list[str]:
        if len(values := sorted({*labels, *known})) < 2 or values[0] != "0":
            raise InputError("The masks must show an organ, and some background, whose value is 0. Check them.")
        return values

    def superseded(self, same_row: np.ndarray, same_input: np.ndarray) -> np.ndarray:
        return same_input

    def matched(self, cohort: Cohort, known: Sequence[str], statistics: Tensors, notes: list[str]) -> Cohort:
        organs = {int(value): "" for value in (*known, *statistics) if value.isdigit() and value != "0"}
        organs |= {int(each): key.removeprefix(_NAMED) for key, each in statistics.items() if key.startswith(_NAMED)}
        return cohort.with_column(FIT, renumbered(cohort.table, organs, notes))

    def label_statistics(self, cohort: Cohort, earlier: Tensors) -> Tensors:
        """Each named organ's number; and by number, the size of its smallest real piece over that of its largest."""
        named = {_NAMED + name: torch.tensor(number) for number, name in organs_in(cohort.table).items() if name}
        found = earlier | named
        for mask in (mask_in(cohort.table, row) for row in range(len(cohort))):
            for value in np.unique(mask[mask > 0]).tolist():
                sizes = np.sort(np.bincount(scipy.ndimage.label(mask == value)[0].ravel())[1:])
                ratio = sizes[sizes.cumsum() > 0.02 * sizes.sum()][0] / sizes[-1]
                found[str(value)] = torch.tensor(min(float(ratio), float(found.get(str(value), 1))))
        return found

    def weights(self, y: Tensor) -> Tensor:
        shares = y / y.sum(dim=0).clamp(min=1e-12)
        weights = shares.sum(dim=1) + (_BACKGROUND_WEIGHT - 1) * shares[:, 0]
        return weights / weights.mean()

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """The organs' mean Dice coefficient among these points."""
        called = torch.zeros_like(y).scatter(1, answers.argmax(dim=1, keepdim=True), 1)[:, 1:]
        return ((2 * (called * y[:, 1:]).sum(dim=0) + 1e-6) / ((called + y[:, 1:]).sum(dim=0) + 1e-6)).mean()

    def fallback(self, answers: Callable[[int], tuple[Tensor, Tensor]], shots: int, patients: int) -> dict[str, Any]:
        return {}

    def calibrate(self, model: Any, held_out: Callable[[], HeldOut], facts: Mapping[str, Any]) -> Calibration:
        """The organs' shapes, and the plan that does best on what is left out of the examples."""
        scorer, given = model.scorer, filter(len, (each.labelled() for each in model.cohorts))
        if not (cohorts := [self.matched(each, model.classes, scorer.label_statistics, []) for each in given]):
            return Calibration()
        cohort = reduce(Cohort.followed_by, cohorts)
        cohort = cohort.take(~pd.Series(cohort.identities).duplicated(keep="last"))
        with torch.no_grad(), seeded(model.options.seed):
            return planned(scorer, cohort, self.examples(scorer.learner, cohort))

    def assumption(self, model: Model) -> str:
        return ""

    def run(self, model: Model, cohort: Cohort) -> Any:
        """The masks, made as they are asked for."""
        return segment(model.scorer, model.calibration, cohort)

    def answer(self, model: Model, scores: Any) -> list[Any]:
        return list(scores)

    def columns(self, model: Model, cohort: Cohort, scores: Any, request: Request) -> pd.DataFrame:
        """Write a mask for each input, and list them with each organ's size."""
        rows = []
        for stem, mask in zip(_free_names(request), scores, strict=True):
            values, is_volume = as_frames(mask), isinstance(mask, Volume)
            suffix = "nii.gz" if is_volume else "png" if len(values) == 1 else "tif"
            write_mask(mask, file := private_folder(request.folder) / f"{stem}-predicted.{suffix}")
            unit, size = ("millilitres", abs(np.linalg.det(mask.affine)) / 1000) if is_volume else ("pixels", 1)
            sizes = {f"{unit} of {name}": size * (values == int(name)).sum() for name in model.classes[1:]}
            rows.append({"prediction": str(file)} | sizes)
        return pd.DataFrame(rows).round(2)


def _free_names(request: Request) -> list[str]:
    """What each input's mask is named after. One that is there already may be an expert's, so it is never replaced."""
    stems = [Path(str(name).removesuffix(".gz")).stem for name in request.names]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, start=1)]
    there = {file.name.partition("-predicted.")[0] for file in request.folder.glob("*-predicted.*")}
    if taken := sorted(there & set(stems)):
        raise InputError(
            f"{request.folder} has masks of {listed(taken, 3)} already. Move them, or choose another with --masks."
        )
    return stems
