"""Scorers: a learner adapted to a support set, as a function from prepared inputs to logits."""

from metamed.learners.base import Learner
from metamed.learners.terms.differential import Differential
from metamed.scorers.base import Scorer
from metamed.scorers.differential import DifferentialScorer
from metamed.scorers.plain import PlainScorer
from metamed.scorers.with_prior import PriorScorer

SCORERS: dict[str, type[Scorer]] = {each.name: each for each in (DifferentialScorer, PriorScorer, PlainScorer)}


def scorer_for(learner: Learner, keep_known: bool) -> type[Scorer]:
    if isinstance(learner, Differential):
        return DifferentialScorer
    return PriorScorer if keep_known and learner.prior.classes else PlainScorer


__all__ = ["SCORERS", "Scorer", "scorer_for"]
