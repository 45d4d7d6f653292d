"""Deciding whether a support set's classes are the ones that the learner was trained on."""

from metamed.adaptation.spelling import spelled_as
from metamed.learners.base import Learner
from metamed.scorers.options import Naming
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed


def keeps_known(support: Cohort, learner: Learner, rename: Naming, asked: bool | None) -> bool:
    """Whether the predictor answers with the training classes too. Unless `asked`, only if all the labels are known."""
    labels = set(spelled_as(support.classes, learner.known, rename))
    if asked or (not support and asked is None):
        if not learner.known:
            cause = "keep_known=True needs known classes" if support else "The support set has no labelled example"
            raise InputError(
                f"{cause}, and the learner knows no such labels from training. Give labelled examples, or train it."
            )
        return True
    named = support.reading.named_labels or rename
    if asked is False or not (named and learner.prior.named):
        return False
    known = sorted(labels.intersection(learner.known))
    new = sorted(labels.difference(learner.known))
    if known and new:
        raise InputError(
            f"The learner knows {listed(known)} from training, but not {listed(new)}; its classes are "
            f"{listed(learner.known)}. To add to them, use keep_known=True. For the support set's classes alone, use "
            f'keep_known=False. For another spelling, use rename={{"{new[0]}": "its name in training"}}.'
        )
    return bool(known)
