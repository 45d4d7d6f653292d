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

    def _can_be_drawn(self) -> bool:
        return True  # A class gives what it can, or sits out.

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        variants = self._tasks[rng.integers(len(self._tasks))]
        ways, shots = (rng.integers(*span, endpoint=True) for span in (self.ways, self.shots))
        chosen, orders, support, asked, shown = [], [], [], set[int](), set[int]()
        for place in rng.permutation(len(variants)):
            entries = list(variants[place][0].shuffled(rng, shots))
            # One unit is kept for the queries. A class sits out if others have taken the units that it needs.
            if (kept := next((unit for _, _, unit in entries if unit not in shown), None)) is None:
                continue
            free = {patient: (row, unit) for row, patient, unit in entries if unit != kept and unit not in asked}
            if own := dict([*free.values()][: rng.integers(1, shots + 1) if self.options["unequal"] else shots]):
                asked.add(kept)
                shown.update(own.values())
                chosen.append(variants[place])
                orders.append(entries)
                support.append(list(own))
            if len(chosen) == ways:
                break
        if len(chosen) < 2:
            raise InputError("The classes share so many patients that no episode can be drawn. Add patients.")
        query = [[row for row, _, unit in entries if unit not in shown][: self.queries] for entries in orders]
        return Episode(self._side(chosen, support, rng), self._side(chosen, query, rng))
