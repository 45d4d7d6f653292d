"""What training found out about a learner."""

from dataclasses import dataclass, field
from typing import Any

from metamed.nn.fitted import Record


@dataclass(frozen=True)
class TrainingResults:
    """What training found. All is empty for a learner that `train` has not seen.

    Attributes:
        training: How the run was set up and how it went, such as "kept_step" and "validation".
        scales: Pairs of a number of shots, and the factor that calibrated validation episodes with as many.
        errors: For numbers, the quantiles of the errors in validation, by shots.
        site_settings: How a new site's examples correct the prior, by how many of the known classes they cover.
        groups: The width and the group of each run of features, if a support set is to weigh the groups.
        outputs: The outputs of the classifier of a learner that trains without episodes.
    """

    training: dict[str, Any] = field(default_factory=dict)
    scales: list[list[float]] = field(default_factory=list)
    errors: list[dict[str, Any]] = field(default_factory=list)
    site_settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    groups: list[tuple[int, int]] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


class TrainingRecord(Record):
    """Keeps the `TrainingResults` in a learner's state dict."""

    metadata: TrainingResults = TrainingResults()
