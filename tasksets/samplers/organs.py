"""Episodes in which a task is to outline some organs, and the points that stand for a mask."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.inputs.locations import Locations, centres
from tasksets.samplers.base import Episodes
from tasksets.samplers.pools import choose_rows, pools_of
from tasksets.scans.masks import Mask, mask_in

Points = tuple[NDArray[np.float32], NDArray[np.integer]]  # Where they lie, and the mask's value there.
BACKGROUND_POINTS = 9  # For each point of an organ.
_LOCATIONS, _MEASURED = 100, 5
_BESIDE, _MARGIN = 3, 0.015  # So many of those lie within this share of the picture's width from an organ.


def points_of(mask: Mask, count: int, rng: np.random.Generator) -> Points:
    """Up to `count` random points of each organ, and more of the background, where most mistakes are made."""
    organs = mask > 0
    reach = max(1, round(_MARGIN * max(mask.shape[1:])))
    beside = scipy.ndimage.maximum_filter(organs, size=(5, 2 * reach + 1, 2 * reach + 1)) & ~organs
    inside = np.flatnonzero(organs)
    groups = [(inside[mask.flat[inside] == value], count) for value in np.unique(mask.flat[inside])]
    groups += [
        (np.flatnonzero(beside), _BESIDE * count),
        (np.flatnonzero(~organs), (BACKGROUND_POINTS - _BESIDE) * count),
    ]
    voxels = np.concatenate([rng.choice(some, min(most, len(some)), replace=False) for some, most in groups])
    return centres(voxels, mask.shape), mask.flat[voxels]


def thinnest_organ(cohort: Cohort) -> float:
    """The thinnest organ's thickness, as a share of the picture's width: twice its area over its outline's length.

    It is taken from the first few masks, and is 1 where there are none.
    """
    found, table = [], cohort.labelled().table
    for mask in (mask_in(table, row) for row in range(min(len(table), _MEASURED))):
        pairs = [(mask[:, 1:], mask[:, :-1]), (mask[..., 1:], mask[..., :-1])]
        edges = np.concatenate([side[one != other] for one, other in pairs for side in (one, other)])
        organs, lengths = np.unique(edges[edges > 0], return_counts=True)
        areas = np.array([np.count_nonzero(mask == organ) for organ in organs])
        found += [(2 * areas / lengths).min() / max(mask.shape[1:])] if len(organs) else []
    return float(np.median(found)) if found else 1.0


def located(cohort: Cohort, points: Sequence[Points], thinnest: float = 1) -> Cohort:
    """A sample for each of the `points` of each picture, whose class is the mask's value."""
    owners = np.arange(len(cohort)).repeat([len(values) for _, values in points])
    where, values = map(np.concatenate, zip(*points, strict=True))
    table = pd.DataFrame({name: cohort.column(name).array.take(owners) for name in ("patient", "site", "group")})
    source = Locations(cohort.source.as_pictures("Masks"), cohort.rows[owners], where, thinnest)
    reading = replace(cohort.reading, named_labels=False, label_type="class")
    return Cohort(table.assign(label=pd.Series(values).astype("str")), source, reading)


def drawn(cohort: Cohort, rows: Rows, points: Sequence[Points], organs: Sequence[int]) -> Draw:
    """One side of an episode: the `points` of these rows, with the background and the `organs` as classes."""
    labels = np.searchsorted([0, *organs], np.concatenate([values for _, values in points]))
    return Draw(located(cohort.take(rows), points), rows, labels, tuple(map(str, [0, *organs])))


class OrganEpisodes(Episodes):
    """Points of some patients' masks are the support set, and points of other patients' are the queries.

    The first class is the background, which takes in the organs that an episode leaves out.

    Args:
        ways: Organs an episode. By default all that its support set shows.
        shots, queries: Outlined pictures or volumes on each side.
        locations: Points of each organ on each side.
    """

    label_types = ("mask",)

    def __init__(
        self,
        cohort: Cohort,
        *,
        ways: int | None = None,
        shots: int | None = None,
        queries: int = 1,
        count: int = 1000,
        seed: int = 0,
        locations: int = _LOCATIONS,
    ) -> None:
        super().__init__(cohort, ways=ways, shots=shots, queries=queries, count=count, seed=seed, locations=locations)
        wanted = shots or 1
        self.shots, self._pools = (wanted, wanted), list(chain(*pools_of(cohort, cohort.units, classes=None)))
        if not any(pool.most_shots >= wanted for pool in self._pools):
            raise InputError(
                f"{counted(wanted, 'shot')} with 1 query need {wanted + 1} patients with masks, and there are "
                f"{cohort.labelled().column('patient').nunique()}. Use fewer shots, or outline more."
            )

    def choose(self, index: int) -> tuple[Rows, Rows]:
        """The pictures on each side of an episode, as rows of the cohort. The support set shows some organ."""
        rng = np.random.default_rng([self.seed, index, 0])
        for _ in range(100):
            sides = choose_rows(self._pools, [self.shots[1]], self.queries, rng)
            if sides and any(mask_in(self.cohort.table, row).any() for row in sides[0][0]):
                return np.ravel(sides[0]), np.ravel(sides[1])
        raise InputError("Nearly all of the masks are empty. Check them, or leave out the pictures that show no organ.")

    def draw(self, index: int) -> Episode[Draw]:
        rng, options = np.random.default_rng([self.seed, index, 1]), self.options
        return self.of_rows(self.cohort, *self.choose(index), rng, options["ways"], options["locations"])

    @classmethod
    def of_rows(
        cls,
        cohort: Cohort,
        support: Rows,
        query: Rows,
        rng: np.random.Generator,
        ways: int | None = None,
        locations: int = _LOCATIONS,
    ) -> Episode[Draw]:
        table = cohort.table
        shown = np.unique(np.concatenate([np.unique(mask_in(table, row)) for row in support]))
        organs = sorted(rng.permutation(shown[shown > 0])[:ways].tolist())

        def side(rows: Rows) -> Draw:
            masks, count = (mask_in(table, row) for row in rows), -(-locations // len(rows))
            return drawn(cohort, rows, [points_of(mask * np.isin(mask, organs), count, rng) for mask in masks], organs)

        return Episode(side(support), side(query))
