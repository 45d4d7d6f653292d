"""What `evaluate` was asked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.samplers.base import Episodes

DRAWING = ("ways", "shots", "queries", "count")  # The keywords that say how episodes are drawn.


@dataclass(frozen=True)
class Request:
    """The keywords of `evaluate`, which describes them. `episodes` are its data, if that is no cohort."""

    episodes: Episodes | None
    ways: int | None
    shots: Sequence[int] | None
    queries: int | None
    count: int | None
    folds: int | None
    seed: int
    by: str | Sequence[str]
    new_site: bool
    keep_known: bool
    transductive: bool
    pool_method: str | None
    baselines: bool
    calibration: bool
    overlays: int
    threshold: dict[str, float]
    prevalence: dict[str, float]
    train_on: Cohort | None
    training: Mapping[str, Any]
    device: str | torch.device | None

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Refuse any of these keywords that was given. `reason` starts the sentence that says why it cannot apply."""
        if given := [f"{name}=" for name in names if vars(self)[name]]:
            raise InputError(f"{reason}, so {listed(given)} cannot apply. Leave it out.")

    def redrawn(self) -> "Request":
        """A request for episodes like those that were given, for a test that draws its own."""
        if not (given := self.episodes):
            return self
        given = given.over(given.cohort)  # Episodes that cannot be drawn anew refuse this.
        ways, shots = given.options.get("ways") and given.ways[1], sorted(set(given.shots))
        return replace(
            self, episodes=None, ways=ways, shots=shots, queries=given.queries, count=len(given), seed=given.seed
        )
