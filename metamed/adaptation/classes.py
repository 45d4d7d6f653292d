"""Deciding whether a support set's classes are the ones that the learner was trained on."""

from collections.abc import Mapping, Sequence

from metamed.learners.prior import Prior
from tasksets.errors import InputError, listed


def spelled_as(labels: Sequence[str], known: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    """The labels renamed, and in a known class's spelling where they differ from it only in case or spaces."""
    spellings = {_plain(name): name for name in known}
    renamed = (rename.get(label, label) for label in labels)
    return [label if label in known else spellings.get(_plain(label), label) for label in renamed]


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def keeps_known(labels: Sequence[str], named: bool, prior: Prior, asked: bool | None) -> bool:
    """Whether the predictor answers with the training classes too. Unless `asked`, only if all the labels are known."""
    if asked or (not labels and asked is None):
        if not prior.classes:
            cause = "keep_known=True needs known classes" if labels else "The support set has no labelled example"
            raise InputError(f"{cause}, and the learner has not been trained. Give labelled examples, or train it.")
        return True
    if asked is False or not (named and prior.named):
        return False
    known, new = sorted(set(labels) & set(prior.classes)), sorted(set(labels) - set(prior.classes))
    if known and new:
        raise InputError(
            f"The learner knows {listed(known)} from training, but not {listed(new)}; its classes are "
            f"{listed(prior.classes)}. To add to them, use keep_known=True. For the support set's classes alone, use "
            f'keep_known=False. For another spelling, use rename={{"{new[0]}": "its name in training"}}.'
        )
    return bool(known)
