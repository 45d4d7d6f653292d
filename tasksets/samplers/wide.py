"""Episodes of many classes, most of which have few patients."""

import numpy as np

from tasksets.common.errors import InputError
from tasksets.episode import Draw, Episode
from tasksets.samplers.classes import ClassEpisodes, as_range
from tasksets.samplers.pools import Pool


class WideEpisodes(ClassEpisodes):
    """Like `ClassEpisodes`, but `shots` is the most that a class gives, so that any with two units takes part.

    By default an episode has 40 ways and 1 to 5 shots.
    """

    default_ways = 40

    def _fitting(self, pool: Pool) -> bool:
        return pool.most_shots > 0

    def _choose_shots(self, tasks: list[list[Pool]]) -> tuple[int, int]:
        return as_range(self.options["shots"] or (1, 5))

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        variants = self._tasks[rng.integers(len(self._tasks))]
        ways, shots = (rng.integers(least, most, endpoint=True) for least, most in (self.ways, self.shots))
        chosen, support, asked, shown = [], [], set[int](), set[int]()
        for place in rng.permutation(len(variants)):
            pool = variants[place][0]
            rows = list(pool.shuffled(rng, shots))
            # One unit is kept for the queries. A class sits out if others have taken the units that it needs.
            kept = next((unit for _, _, unit in rows if unit not in shown), None)
            free = {patient: (row, unit) for row, patient, unit in rows if unit != kept and unit not in asked}
            if kept is not None and (
                own := list(free.values())[: rng.integers(1, shots + 1) if self.options["unequal"] else shots]
            ):
                asked.add(kept)
                shown.update(unit for _, unit in own)
                chosen.append((variants[place], rows))
                support.append([row for row, _ in own])
            if len(chosen) == ways:
                break
        if len(chosen) < 2:
            raise InputError("The classes share so many patients that no episode can be drawn. Add patients.")
        query = [[row for row, _, unit in rows if unit not in shown][: self.queries] for _, rows in chosen]
        classes = [variant for variant, _ in chosen]
        return Episode(self._side(classes, support, None, rng), self._side(classes, query, None, rng))
