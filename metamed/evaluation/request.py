"""What `evaluate` was asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tasksets.samplers.base import Episodes


@dataclass(frozen=True)
class Request:
    """The keywords of `evaluate`, which describes them. `episodes` are its data, if that is no cohort."""

    episodes: Episodes | None
    ways: int | None
    shots: Sequence[int] | None
    queries: int | None
    count: int | None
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

    def redrawn(self) -> "Request":
        """For a test that draws episodes of its own: a request for ones like those that were given."""
        if not (given := self.episodes):
            return self
        given = given.over(given.cohort)  # Episodes that cannot be drawn anew refuse this.
        shots = sorted(set(given.shots))
        return replace(self, episodes=None, shots=shots, queries=given.queries, count=len(given), seed=given.seed)
