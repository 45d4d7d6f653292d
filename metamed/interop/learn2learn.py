"""learn2learn's task sets as metamed's episodes, and the reverse. Neither direction imports learn2learn."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.episode import Draw, Episode
from tasksets.samplers.base import Episodes
from tasksets.samplers.classes import ClassEpisodes

# These only load and number what the others chose, which our episodes do anyway.
_IMPLIED = ("LoadData", "RemapLabels", "ConsecutiveLabels")


def as_episodes(data: Any) -> Episodes:
    """Episodes as they are, or those that a learn2learn task set describes.

    Half of each class's `k` examples become the support set and the rest the queries, as in learn2learn's examples.
    """
    if isinstance(data, Episodes):
        return data
    if not hasattr(data, "task_transforms"):
        raise InputError(
            f"A {type(data).__name__} is neither a Cohort nor episodes. Read files with Cohort.read, and wrap a "
            "Dataset of (input, label) pairs with Cohort.from_dataset."
        )
    cohort = Cohort.from_dataset(data.dataset)
    options: dict[str, Any] = {"count": data.num_tasks if data.num_tasks > 0 else 1000}
    for transform in data.task_transforms:
        kind = type(transform).__name__
        if kind == "RandomClassRotation" and {turn % 360 for turn in transform.degrees} == {0, 90, 180, 270}:
            options["rotations"] = True
        elif kind not in (*_IMPLIED, "NWays", "KShots", "FusedNWaysKShots", "FilterLabels"):
            raise InputError(f"The task transform {kind} has no counterpart here. Apply it in the Dataset instead.")
        if "NWays" in kind:
            options["ways"] = transform.n
        if "KShots" in kind:
            options |= {"shots": max(1, transform.k // 2), "queries": max(1, transform.k - transform.k // 2)}
        if kind == "FilterLabels":
            cohort = _with_labels(cohort, transform.labels)
        if kind == "FusedNWaysKShots" and transform.filter_labels is not None:
            cohort = _with_labels(cohort, transform.filter_labels)
    return ClassEpisodes(cohort, **options)


def _with_labels(cohort: Cohort, labels: Iterable[Any]) -> Cohort:
    return cohort.take(cohort.column("label").isin([str(label) for label in labels]))


def as_batches(episode: Episode[Draw]) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """`(inputs, class numbers)` of the support set and of the queries, as learn2learn's loops take them."""
    support, query = ((side.inputs, side.y.argmax(dim=1)) for side in episode)
    return support, query
