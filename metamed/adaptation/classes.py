"""Deciding whether a support set's classes are the ones that the learner was trained on."""

from collections.abc import Sequence

from metamed.learners.base import Learner
from tasksets.common.errors import InputError, listed


def keeps_known(labels: Sequence[str], named: bool, learner: Learner, asked: bool | None) -> bool:
    """Whether the predictor answers with the training classes too. Unless `asked`, only if all the labels are known."""
    if asked or (not labels and asked is None):
        if not learner.known:
            cause = "keep_known=True needs known classes" if labels else "The support set has no labelled example"
            raise InputError(
                f"{cause}, and the learner knows no such labels from training. Give labelled examples, or train it."
            )
        return True
    if asked is False or not (named and learner.prior.named):
        return False
    known, new = sorted(set(labels) & set(learner.known)), sorted(set(labels) - set(learner.known))
    if known and new:
        raise InputError(
            f"The learner knows {listed(known)} from training, but not {listed(new)}; its classes are "
            f"{listed(learner.known)}. To add to them, use keep_known=True. For the support set's classes alone, use "
            f'keep_known=False. For another spelling, use rename={{"{new[0]}": "its name in training"}}.'
        )
    return bool(known)
