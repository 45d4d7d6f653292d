"""Targets: all that depends on the type of label, from the loss to the answer. One file for each type."""

from metamed.targets.base import Target
from metamed.targets.classes import Classes
from metamed.targets.findings import Findings
from metamed.targets.masks import Masks
from metamed.targets.number import Number
from tasksets.cohort import Cohort

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Classes, Findings, Masks, Number)}


def target_for(cohort: Cohort, current: Target) -> Target:
    """The `current` target if it suits the cohort's labels, or else a new one. Points of masks suit any."""
    target = current if cohort.label_type == current.name or cohort.kind == "location" else TARGETS[cohort.label_type]()
    if not cohort.schema.has_prevalence and isinstance(target, Classes):
        target.facts = {"as given": True}
    return target


__all__ = ["TARGETS", "Classes", "Findings", "Masks", "Number", "Target", "target_for"]
