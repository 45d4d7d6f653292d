"""What training found out about a learner."""

from dataclasses import dataclass, field
from typing import Any

from metamed.nn.fitted import Record


@dataclass(frozen=True)
class TrainingResults:
    """What training found. For a learner that `train` has not seen, all but `groups` is empty.

    Attributes:
        training: How the run was set up and how it went, such as "kept_step" and "validation".
        scales: Pairs of a number of shots, and the factor that calibrated validation episodes with as many.
        errors: For numbers, the quantiles of the errors in validation, by shots.
        site_settings: How a new site's examples correct the prior, by how many of the known classes they cover.
        groups: The width and the group of each run of features, if a support set is to weigh the groups.
        equalise: Whether the support set also scales each run by its own variance. Files of format 2 do not.
        outputs: The outputs of the classifier of a learner that trains without episodes.
    """

    training: dict[str, Any] = field(default_factory=dict)
    scales: list[list[float]] = field(default_factory=list)
    errors: list[dict[str, Any]] = field(default_factory=list)
    site_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    groups: list[tuple[int, int]] = field(default_factory=list)
    equalise: bool = True
    outputs: list[str] = field(default_factory=list)


class TrainingRecord(Record):
    """Keeps the `TrainingResults` in a learner's state dict."""

    metadata: TrainingResults = TrainingResults()
