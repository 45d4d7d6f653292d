"""Episodes with no labels, whose classes are made up. The cohort's own labels take no part."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.core.modules import evaluating
from metamed.core.randomness import seeded
from metamed.encoders.choice import EncoderLike
from metamed.learners.choice import fresh_learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, unknown
from tasksets.common.views import MODALITIES, View
from tasksets.episode import Draw, Episode
from tasksets.inputs.base import Rows
from tasksets.samplers.classes import ClassEpisodes, Span, as_range
from tasksets.samplers.pools import Pool, pools_of

_PARTITION = "made-up partition "
_MOST_FITTED, _DIRECTIONS = 2000, 64


class ClusterEpisodes(ClassEpisodes):
    """Episodes whose classes are clusters of an encoder's vectors (CACTUs; Hsu et al., 2019).

    Each episode draws from one of several k-means partitions, which weigh the vectors' main directions differently.
    Support and query share no patient. Clusters with too few patients are left out.

    Args:
        encoder: Whose vectors to cluster, such as what `pretrain` returned. By default one that suits the data.
        clusters: In each partition. By default one for every 30 patients, from 5 to 500.
        partitions: How many there are.
        options: Those of `ClassEpisodes`, but for `within`.
    """

    made_up = True

    def __init__(
        self,
        cohort: Cohort,
        encoder: EncoderLike = None,
        *,
        clusters: int | None = None,
        partitions: int = 10,
        seed: int = 0,
        **options: Any,
    ) -> None:
        patients = cohort.column("patient").nunique()
        clusters = int(np.clip(patients // 30, 5, 500)) if clusters is None else clusters
        if not 2 <= clusters <= patients // 2 or partitions < 1 or options.get("within"):
            raise InputError(
                f"Cluster episodes need 2 clusters or more with 2 patients each, of the {patients} here, and at least "
                "1 partition. They take no within=. Change the settings, or add patients."
            )
        with seeded(seed):
            vectors = _main_directions(cohort, encoder)
            found = {f"{_PARTITION}{n}": _partition(vectors, clusters, n) for n in range(partitions)}
        super().__init__(_relabelled(cohort, label=found[f"{_PARTITION}0"], **found), seed=seed, **options)

    def _pools(self, units: Rows) -> list[list[Pool]]:
        table, least = self.cohort.table, np.max(self.options["shots"] or 1)
        tasks = []
        for column in table.columns[table.columns.str.startswith(_PARTITION)]:
            (pools,) = pools_of(self.cohort, units, classes=column)
            tasks.append([pool for pool in pools if pool.most_shots >= least])
        if max(map(len, tasks)) < 2:
            raise InputError(f"No two clusters have {least + 1} patients each. Use fewer clusters, or fewer shots.")
        return tasks


class ViewEpisodes(ClassEpisodes):
    """Episodes whose classes are single pictures, each of another patient (UMTRA; Khodadadeh et al., 2019).

    A class's first example is the picture itself. Its other examples and its queries are strong distortions of it.

    Args:
        augment: The modality, which says what may change in a picture. By default only what is harmless in all.
        ways, shots, queries, count, seed: As in `ClassEpisodes`.
        views: How many versions of a picture there are, the original included. A frozen encoder caches each one.
    """

    made_up = True

    def __init__(
        self,
        cohort: Cohort,
        *,
        augment: str | None = None,
        ways: Span | None = None,
        shots: Span = 1,
        queries: int = 3,
        count: int = 1000,
        seed: int = 0,
        views: int = 32,
    ) -> None:
        if not cohort.schema.augmentable or len(set(cohort.units)) < 2:
            raise InputError("View episodes need pictures of 2 patients or more. For a table, use ClusterEpisodes.")
        if augment not in (None, *MODALITIES):
            raise unknown("modality to augment", augment, MODALITIES)
        self._modality = augment or "any"
        labelled = _relabelled(cohort, label=[f"made-up {unit}" for unit in cohort.units])
        super().__init__(
            labelled, ways=ways, shots=shots, queries=queries, count=count, seed=seed, augment=augment, views=views
        )

    def _plan(self, units: Rows) -> None:
        self._members = list(pd.Series(units).groupby(units).indices.values())
        ways, shots = self.options["ways"] or min(5, len(self._members)), self.options["shots"] or 1
        self.ways, self.shots = as_range(ways), as_range(shots)
        self.left_out = []
        if not 2 <= self.ways[1] <= len(self._members):
            raise InputError(
                f"Episodes of {max(2, self.ways[1])} ways need as many patients, and there are "
                f"{counted(len(self._members), 'patient')}. Use fewer ways."
            )
        if self.shots[1] + self.queries > self.options["views"]:
            raise InputError("Each shot and each query of a class is another view. Raise views=.")

    def draw(self, index: int) -> Episode[Draw]:
        rng = np.random.default_rng([self.seed, index])
        ways, shots = (int(rng.integers(*span, endpoint=True)) for span in (self.ways, self.shots))
        rows = np.array([rng.choice(self._members[each]) for each in rng.choice(len(self._members), ways, False)])
        numbers = [0, *(1 + rng.choice(self.options["views"] - 1, shots + self.queries - 1, replace=False)).tolist()]
        names = tuple(self.cohort.take(rows).column("label"))

        def side(some: list[int]) -> Draw:
            labels = np.arange(ways).repeat(len(some))
            seeds = rng.integers(2**31, size=len(labels)).tolist()
            views = tuple(
                View(modality=self._modality, number=number, seed=seed, strong=True) if number else View()
                for number, seed in zip(some * ways, seeds, strict=True)
            )
            return Draw(self.cohort.take(rows[labels]), rows[labels], labels, names, views)

        return Episode(side(numbers[:shots]), side(numbers[shots:]))


def _relabelled(cohort: Cohort, **columns: list[str]) -> Cohort:
    """With made-up labels, which like an array's integers match no class of any other cohort."""
    table = cohort.table.assign(**{name: pd.Series(values, dtype="str") for name, values in columns.items()})
    return Cohort(
        table, cohort.source.take(cohort.rows), replace(cohort.reading, named_labels=False, label_type="class")
    )


def _main_directions(cohort: Cohort, request: EncoderLike) -> Tensor:
    """The cohort's vectors along their principal components, `[n, at most 64]`."""
    # With a class for each row, the vectors are centred and nothing in them is damped.
    cohort = _relabelled(cohort, label=list(map(str, range(len(cohort)))))
    learner = fresh_learner("protonet", request).setup(cohort)
    learner.encoder.preload(cohort)
    some = cohort.take(torch.randperm(len(cohort))[:_MOST_FITTED])
    if isinstance(request, str | None):
        learner.fit_encoder(some)
    with evaluating(learner):
        known = learner.embed(some)
        directions = torch.pca_lowrank(known, min(_DIRECTIONS, *known.shape))[2]
        return learner.embed(cohort, lambda inputs: (learner.encoder(inputs) - known.mean(dim=0)) @ directions).cpu()


def _partition(vectors: Tensor, clusters: int, number: int) -> list[str]:
    from sklearn.cluster import MiniBatchKMeans

    scaled = functional.normalize(vectors * torch.rand(vectors.shape[1]) if number else vectors, dim=1)
    means = MiniBatchKMeans(clusters, n_init=1, random_state=int(torch.randint(2**31, ())))
    return [f"made-up {number}.{each}" for each in means.fit_predict(scaled.numpy())]
