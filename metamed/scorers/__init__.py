"""Scorers: a learner adapted to a support set, as a module from prepared inputs to logits."""

from metamed.scorers.base import Scorer
from metamed.scorers.differential import DifferentialScorer
from metamed.scorers.plain import PlainScorer
from metamed.scorers.with_prior import PriorScorer

# `adapt` takes the first that suits.
SCORERS: dict[str, type[Scorer]] = {each.name: each for each in (DifferentialScorer, PriorScorer, PlainScorer)}

__all__ = ["SCORERS", "Scorer"]
