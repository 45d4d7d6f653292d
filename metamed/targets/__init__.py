"""A target owns what depends on the type of label: its encoding, loss and link. One file for each type."""

from metamed.targets.base import Target
from metamed.targets.classes import Classes
from metamed.targets.findings import Findings
from metamed.targets.masks import Masks
from metamed.targets.number import Number

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Classes, Findings, Masks, Number)}

__all__ = ["TARGETS", "Classes", "Findings", "Masks", "Number", "Target"]
