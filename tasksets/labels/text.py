"""Names that have moved."""

from tasksets.labels import labels_of_array
from tasksets.labels.findings import NO_FINDING, findings_in, multi_hot
from tasksets.labels.raters import SOFT, soft_labels

__all__ = ["NO_FINDING", "SOFT", "findings_in", "labels_of_array", "multi_hot", "soft_labels"]
