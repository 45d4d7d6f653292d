"""Targets: how each type of label is encoded for a learner, and how its scores are decoded. One file for each type."""

from metamed.targets.base import Target
from metamed.targets.classes import Classes, QuestionAnswers
from metamed.targets.findings import Findings
from metamed.targets.masks import Masks
from metamed.targets.number import Number
from tasksets.cohort import Cohort

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Classes, Findings, Masks, Number, QuestionAnswers)}


def target_for(cohort: Cohort, current: Target) -> Target:
    """The `current` target if it suits the cohort's labels, or else a new one. Points of masks suit any."""
    wanted = TARGETS[cohort.label_type]
    if wanted is Classes and not cohort.schema.has_prevalence:
        wanted = QuestionAnswers
    return current if wanted is type(current) or cohort.kind == "location" else wanted()


__all__ = ["TARGETS", "Classes", "Findings", "Masks", "Number", "Target", "target_for"]
