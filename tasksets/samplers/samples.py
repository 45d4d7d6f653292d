"""Episodes of samples drawn at random, for labels that are not one class."""

import numpy as np

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.samplers.base import Episodes
from tasksets.samplers.pools import choose_rows, pools_of

_ATTEMPTS = 100


class SampleEpisodes(Episodes):
    """Some patients' numbers or findings are the support set, and other patients' are the queries.

    An episode's findings are those that some of its support examples have, and others lack.

    Args:
        shots: Support examples in all, each from another patient. By default 50, or half of the patients.
        queries: The most query examples.
        within: A column, such as "site". All of an episode's rows share one value of it.
    """

    label_types = ("number", "multilabel")

    def __init__(
        self,
        cohort: Cohort,
        *,
        shots: int | None = None,
        queries: int = 100,
        count: int = 1000,
        seed: int = 0,
        within: str | None = None,
    ) -> None:
        super().__init__(cohort, shots=shots, queries=queries, count=count, seed=seed, within=within)
        pools = [pool for (pool,) in pools_of(cohort, cohort.units, within, classes=None)]
        most = max((pool.most_shots for pool in pools), default=0)
        wanted = shots or int(np.clip((most + 1) // 2, 2, 50))
        self.shots, self._pools = (wanted, wanted), [pool for pool in pools if pool.most_shots >= wanted]
        if not self._pools:
            raise InputError(
                f"{counted(wanted, 'shot')} with 1 query need {wanted + 1} labelled patients, and the cohort allows "
                f"{counted(most, 'shot')}. Use fewer, or add patients."
            )

    @classmethod
    def fault_in(cls, cohort: Cohort, support: Rows, query: Rows) -> str:
        label_type = cohort.labelling
        if not len(label_type.learnable(label_type.matrix(cohort.take(support).column("label"))[0])):
            return "has no finding that some examples have and others lack"
        return super().fault_in(cohort, support, query)

    @classmethod
    def of_rows(cls, cohort: Cohort, support: Rows, query: Rows, rng: np.random.Generator) -> Episode[Draw]:
        label_type = cohort.labelling
        values, names = label_type.matrix(cohort.take(np.concatenate([support, query])).column("label"))
        shown = label_type.learnable(values[: len(support)])
        outputs, (taught, asked) = tuple(names[place] for place in shown), np.split(values[:, shown], [len(support)])
        return Episode(Draw.valued(cohort, support, taught, outputs), Draw.valued(cohort, query, asked, outputs))

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        pool = self._pools[rng.integers(len(self._pools))]
        for _ in range(_ATTEMPTS):
            if (sides := choose_rows([pool], [self.shots[1]], self.queries, rng)) is None:
                break
            episode = self.of_rows(self.cohort, np.ravel(sides[0]), np.ravel(sides[1]), rng)
            if episode.support.classes:
                return episode
        raise InputError(
            f"No support set of {self.shots[1]} was found that differs in a finding and leaves a patient to query. "
            "Change shots=, or add patients."
        )
