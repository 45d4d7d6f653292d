"""Segmentation episodes that need no masks."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Draw, Episode
from tasksets.samplers.base import Episodes
from tasksets.samplers.organs import drawn, points_of
from tasksets.scans.masks import Mask

_SIDE, _ACROSS = 64, 5  # Regions are found at this size, and about so many lie along each axis.


class SuperpixelEpisodes(Episodes):
    """A region of even brightness stands in for an organ (Ouyang et al., 2020; for volumes, Hansen et al., 2022).

    A cut through the region, between slices if there are any, parts the support set from the queries. Masks take no
    part. `locations` is the number of the region's points.
    """

    made_up, shots = True, (1, 1)

    def __init__(self, cohort: Cohort, *, count: int = 1000, seed: int = 0, locations: int = 100) -> None:
        pictures = cohort.source.as_pictures("SuperpixelEpisodes").take(cohort.rows)
        if not len(cohort):
            raise InputError("SuperpixelEpisodes need a cohort of pictures or volumes.")
        table = cohort.without_labels().table
        cohort = Cohort(table, pictures, replace(cohort.reading, label_type="mask"))
        super().__init__(cohort, count=count, seed=seed, locations=locations)
        self._regions = lru_cache(maxsize=256)(self._find_regions)

    def __reduce__(self) -> tuple[Any, ...]:
        # A DataLoader's workers may get the episodes by pickle, which cannot take the memo of regions.
        return partial(type(self), **self.options), (self.cohort,)

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        for _ in range(100):
            rows = rng.integers(len(self.cohort), size=1)
            if not (regions := self._regions(rows[0])).any():
                continue
            region = (regions == rng.choice(regions[regions > 0])).astype(np.int32)
            where, values = points_of(region, self.options["locations"], rng)
            along = where[:, 0 if np.ptp(where[values > 0, 0]) else 1]
            before = along < np.median(along[values > 0])
            if len(set(values[before])) == len(set(values[~before])) == 2:
                sides = [before, ~before][:: rng.choice([1, -1])]
                support, query = (drawn(self.cohort, rows, [(where[side], values[side])], [1]) for side in sides)
                return Episode(support, query)
        raise InputError("The pictures are blank or too small to hold regions. Check what they show.")

    def _find_regions(self, row: int) -> Mask:
        """By SLIC (Achanta et al., 2012). Regions with no structure, such as the air around a patient, are 0."""
        import SimpleITK

        grey = self.cohort.source.as_pictures().frames(self.cohort.rows[row]).mean(axis=-1)
        grey = scipy.ndimage.zoom(grey, [min(1, _SIDE / side) for side in grey.shape], order=1)
        picture = SimpleITK.GetImageFromArray(100 * (grey if len(grey) > 1 else grey[0]))
        finder = SimpleITK.SLICImageFilter()
        finder.SetNumberOfWorkUnits(1)
        finder.SetSuperGridSize([max(2, side // _ACROSS) for side in picture.GetSize()])
        regions = SimpleITK.GetArrayFromImage(finder.Execute(picture)).reshape(grey.shape).astype(np.int32) + 1
        spread = pd.Series(grey.ravel()).groupby(regions.ravel()).transform("std").to_numpy()
        return regions * (spread.reshape(grey.shape) > 0.1 * grey.std())
