"""Episodes in which a task is a few classes."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, cycle, islice, product
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed, unknown
from tasksets.common.views import MODALITIES, Transform, View
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows, described
from tasksets.samplers.base import Episodes
from tasksets.samplers.pools import Pool, choose_rows, pools_of

Span = int | tuple[int, int]
Variant = tuple[Pool, View]
_TRIALS, _TRIAL_ATTEMPTS = 100, 20


class ClassEpisodes(Episodes):
    """N-way K-shot episodes. Support and query share no patient, group or identical input.

    Episode `i` depends on the seed and `i` alone. Unlabelled rows take no part.

    Args:
        ways: Classes an episode, or a range `(least, most)`. By default 5, or as many as there are.
        shots: Support examples a class, each from another patient, or a range. By default 5, or what fits;
            classes too small even for that are then listed in `left_out`. Explicit values that do not fit are refused.
        queries: The most query examples a class. A small class gives fewer, and at least one.
        count: The length of the dataset.
        unequal: Each class draws its own number of shots from the range.
        within: A column, such as "site". All of an episode's rows share one value of it.
        rotations: Each quarter turn of a class is a further class.
        colours: Each rotation of a class's colour channels is a further class.
        interpolate: The share of episodes whose classes are blends of two (Yao et al., 2022).
        augment: A modality whose random distortions each picture gets, one of `MODALITIES`; or a function of one
            picture `[C, H, W]` from 0 to 1.
        views: With a modality, one picture in so many is left unchanged. A frozen network gets `views - 1` fixed
            distortions of each picture, which it caches. One that trains gets a new one each time.

    >>> cohort = Cohort.from_arrays(np.random.rand(60, 8), np.arange(60) % 3)
    >>> support, query = ClassEpisodes(cohort, ways=2, shots=3, queries=4)[0]
    >>> support.y.shape, query.y.shape
    (torch.Size([6, 2]), torch.Size([8, 2]))
    """

    label_types = ("class",)
    default_ways: int | None = 5
    _least, _ranges = Episodes._least | {"ways": 2}, ("ways", "shots")

    def __init__(
        self,
        cohort: Cohort,
        *,
        ways: Span | None = None,
        shots: Span | None = None,
        queries: int = 15,
        count: int = 1000,
        seed: int = 0,
        unequal: bool = False,
        within: str | None = None,
        rotations: bool = False,
        colours: bool = False,
        interpolate: float = 0.0,
        augment: str | Transform | None = None,
        views: int = 4,
    ) -> None:
        drawing = {"ways": ways, "shots": shots, "queries": queries, "count": count, "seed": seed, "unequal": unequal}
        changes = {"rotations": rotations, "colours": colours, "interpolate": interpolate, "augment": augment}
        super().__init__(cohort, **drawing, within=within, **changes, views=views)
        if not callable(augment) and augment not in (None, *MODALITIES):
            raise unknown("modality to augment", augment, MODALITIES)
        for name, value in changes.items():
            if value and not cohort.schema.augmentable:
                raise InputError(
                    f"{name}= is for pictures and arrays, and this cohort holds {described(cohort.kind)}. Leave it out."
                )
        if len(cohort.classes) < 2:
            raise InputError(
                f"Episodes need 2 labelled classes, and the cohort has {listed(cohort.classes) or 'none'}. "
                "Add a class, or name the label column with label=."
            )
        self._changes = [View(*each) for each in product(range(4 if rotations else 1), range(3 if colours else 1))]
        # Finding identical inputs reads every file, so the request is first checked against the patients alone.
        self._plan(patients := pd.factorize(cohort.column("patient"))[0])
        if not np.array_equal(patients, cohort.units):
            self._plan(cohort.units)

    @property
    def usable(self) -> Cohort:
        """The cohort without the classes that are `left_out`."""
        return self.cohort.take(~self.cohort.column("label").isin(self.left_out))

    def over(self, cohort: Cohort, **changes: Any) -> Self:
        other = copy.copy(self)  # A subclass's constructor may take other arguments, or do long work.
        ClassEpisodes.__init__(other, cohort, **self.options | changes)
        return other

    def fitting(self, cohort: Cohort, **changes: Any) -> Self:
        """Such episodes from a smaller cohort, with no more ways or shots than these, and fewer where it needs that."""
        most = self.over(cohort, **changes | {"ways": None, "shots": None})
        ways, shots = min(most.ways[1], self.ways[1]), min(most.shots[1], self.shots[1])
        least_ways = 2 if self.options["within"] else min(ways, self.ways[0])  # So that no site sits out.
        # Classes that share patients may each allow so many shots, and yet not all together.
        while shots > 1 and not most.over(most.usable, ways=(least_ways, ways), shots=shots)._can_be_drawn():
            shots -= 1
        return most.over(most.usable, ways=(least_ways, ways), shots=(min(shots, self.shots[0]), shots))

    def _can_be_drawn(self) -> bool:
        """Whether trial episodes find their rows in so few attempts that no real one is likely to fail."""
        rng = np.random.default_rng(self.seed)
        for variants in islice(cycle(self._tasks), _TRIALS):
            chosen = rng.choice(len(variants), min(self.ways[1], len(variants)), replace=False)
            pools = [variants[index][0] for index in chosen]
            if not choose_rows(pools, [self.shots[1]] * len(pools), 1, rng, _TRIAL_ATTEMPTS):
                return False
        return True

    def smaller(self, shots: int, queries: int) -> Self:
        """Shots that the user has chosen stay as they are."""
        own_shots = self.options["shots"] or min(shots, self.shots[1])
        return self.over(self.cohort, shots=own_shots, queries=min(queries, self.queries))

    def class_groups(self) -> list[list[str]]:
        """The classes of each value of `within`, if there are several that share none, as combined data sets do."""
        if self.made_up:  # Clusterings of the same rows share no class either, but they are no data sets.
            return []
        groups = [sorted({pool.name for pool, _ in task}) for task in self._tasks]
        are_apart = len(groups) > 1 and sum(map(len, groups)) == len(set().union(*groups))
        return groups if are_apart else []

    @classmethod
    def fault_in(cls, cohort: Cohort, support: Rows, query: Rows) -> str:
        taught, asked = (set(cohort.take(rows).classes) for rows in (support, query))
        if len(taught) < 2 or asked - taught:
            return "needs examples of 2 or more classes, and of each class that it queries"
        return super().fault_in(cohort, support, query)

    @classmethod
    def of_rows(cls, cohort: Cohort, support: Rows, query: Rows, rng: np.random.Generator) -> Episode[Draw]:
        classes = pd.Index(cohort.take(support).column("label").unique())

        def side(rows: Rows) -> Draw:
            some = cohort.take(rows)
            return Draw(some, rows, classes.get_indexer(some.column("label")), tuple(classes))

        return Episode(side(support), side(query))

    @classmethod
    def counts(cls, side: Cohort) -> list[int]:
        return side.column("label").value_counts().tolist()

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        variants = self._tasks[rng.integers(len(self._tasks))]
        ways = min(int(rng.integers(*self.ways, endpoint=True)), len(variants))
        shots = rng.integers(*self.shots, ways if self.options["unequal"] else 1, endpoint=True).tolist()
        blends = rng.random() < self.options["interpolate"]  # Then as many classes again are the others' partners.
        chosen = [variants[i] for _ in range(1 + blends) for i in rng.choice(len(variants), ways, replace=False)]
        pools = [pool for pool, _ in chosen]
        if (sides := choose_rows(pools, shots * (len(pools) // len(shots)), self.queries, rng)) is None:
            raise InputError(
                f"The classes {listed(pool.name for pool in pools)} share so many patients that {max(shots)} shots "
                "leave no other patient to query. Use fewer shots or fewer ways."
            )
        if not blends:
            return Episode(*(self._side(chosen, rows, rng) for rows in sides))
        weights, drawn = torch.from_numpy(rng.beta(2, 2, ways) / 2), []
        for rows in sides:
            paired = list(map(np.resize, rows[ways:], map(len, rows[:ways])))
            partners, own = self._side(chosen[ways:], paired, rng), self._side(chosen[:ways], rows[:ways], rng)
            drawn.append(replace(own, blend=(partners, weights[own.labels])))
        return Episode(*drawn)

    def _side(self, chosen: list[Variant], rows: Sequence[Any], rng: np.random.Generator) -> Draw:
        """One side of an episode, from the `rows` of each chosen class."""
        labels, flat = np.arange(len(rows)).repeat(list(map(len, rows))), np.array([*chain(*rows)])
        views = tuple(chosen[label][1] for label in labels) if len(self._changes) > 1 else None
        if augment := self.options["augment"]:
            numbers, seeds = (rng.integers(most, size=len(labels)).tolist() for most in (self.options["views"], 2**31))
            change: dict[str, Any] = {"transform": augment} if callable(augment) else {"modality": augment}
            views = tuple(
                chosen[label][1]._replace(number=number, seed=seed, **change)
                for label, number, seed in zip(labels, numbers, seeds, strict=True)
            )
        return Draw(self.cohort.take(flat), flat, labels, tuple(pool.name for pool, _ in chosen), views)

    def _plan(self, units: Rows) -> None:
        """Choose the ways, the shots and the classes that each task may draw from."""
        tasks = self._pools(units)
        self.shots = self._choose_shots(tasks)
        variants = [list(product(filter(self._fitting, pools), self._changes)) for pools in tasks]
        most = max(map(len, variants))
        asked = self.options["ways"]
        self.ways = as_range(min(self.default_ways or most, most) if asked is None else asked)
        if most < max(2, self.ways[1]):
            where = f" within one {self.options['within']}" if self.options["within"] else ""
            raise InputError(
                f"Episodes of {max(2, self.ways[1])} ways need as many classes{where} with "
                f"{self.shots[1] + 1} patients each, and there are {most}. "
                + (f"Use ways={most}." if most >= 2 else "Use fewer shots, or add patients.")
            )
        self._tasks = [each for each in variants if len(each) >= (2 if asked is None else self.ways[0])]
        self.left_out = sorted(set(self.cohort.classes) - {pool.name for pool, _ in chain(*self._tasks)})

    def _fitting(self, pool: Pool) -> bool:
        return pool.most_shots >= self.shots[1]

    def _pools(self, units: Rows) -> list[list[Pool]]:
        if not (tasks := pools_of(self.cohort, units, within := self.options["within"])):
            raise InputError(f'No labelled row has a value in the column "{within}". Name another column.')
        return tasks

    def _choose_shots(self, tasks: list[list[Pool]]) -> tuple[int, int]:
        pools = sorted(chain(*tasks), key=lambda pool: pool.most_shots)
        if self.options["shots"] is None:
            # What the smallest class allows, unless a few tiny classes would hold back many large ones.
            usable = [pool.most_shots for pool in pools if pool.most_shots]
            if len(usable) < 2:
                raise _too_small(pools, 1)
            return as_range(min(5, usable[(len(usable) - 1) // 4]))
        shots = as_range(self.options["shots"])
        # Within a site, a class that is scarce there just sits out that site's episodes.
        if pools[0].most_shots < shots[1] and not self.options["within"]:
            raise _too_small(pools, shots[1])
        return shots


def as_range(value: Span) -> tuple[int, int]:
    ends = np.atleast_1d(value)
    return int(ends[0]), int(ends[-1])


def _too_small(pools: list[Pool], shots: int) -> InputError:
    """The error that names those `pools`, sorted by size, that cannot give so many shots."""
    worst, small = pools[0], [pool.name for pool in pools[1:] if pool.most_shots < shots]
    grouped = len(worst.sizes) < worst.patient_count
    groups = f" in {counted(len(worst.sizes), 'group')}" if grouped else ""
    need = f"{shots} outside the queries' group" if grouped else shots + 1
    others = f" Also too small: {listed(small)}." if small else ""
    remedy = f"Use shots={worst.most_shots}" if worst.most_shots else "Add patients"
    return InputError(
        f'Class "{worst.name}" has {counted(worst.patient_count, "patient")}{groups}, and {counted(shots, "shot")} '
        f"with 1 query need {need}.{others} {remedy}, or leave the class out."
    )
