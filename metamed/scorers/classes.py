"""Deciding whether a support set's classes are the ones that the learner was trained on."""

from collections.abc import Mapping, Sequence

from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.labels.text import NO_FINDING, findings_in


def spelled_as(labels: Sequence[str], known: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    """The labels renamed, and in a known class's spelling where they differ from it only in case or spaces."""
    spellings = {_plain(name): name for name in known}
    renamed = (rename.get(label, label) for label in labels)
    return [label if label in known else spellings.get(_plain(label), label) for label in renamed]


def respelled(cohort: Cohort, known: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    """A labelled cohort's labels, with each class or finding in them `spelled_as` the known ones."""
    labels = cohort.column("label").tolist()
    spelling = dict(zip(cohort.classes, spelled_as(cohort.classes, known, rename), strict=True))
    if cohort.label_type == "multilabel":
        return ["|".join(spelling[name] for name in findings_in(label)) or NO_FINDING for label in labels]
    return [spelling.get(label, label) for label in labels]


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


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


def output_names(learner: Learner, labels: Sequence[str], keep_known: bool, has_pool: bool) -> list[str]:
    """The names of a predictor's outputs."""
    target, known = learner.target, learner.known if keep_known else []
    classes = sorted({*target.outputs(labels), *known})
    if target.name == "mask" and (len(classes) < 2 or classes[0] != "0"):
        raise InputError("The masks must show an organ, and some background, whose value is 0. Check them.")
    if target.exclusive and len(classes) == 1 and has_pool:
        return [*classes, "other" if classes != ["other"] else "not other"]
    if target.exclusive and len(classes) < 2:
        raise InputError(
            f"A predictor needs 2 classes, and the support set has {listed(classes) or 'none'}. Add examples of "
            "another class, such as healthy cases; give unlabelled=; or use keep_known=True with a trained learner."
        )
    if target.name == "multilabel":
        everywhere = set.intersection(*(set(findings_in(label)) for label in labels)) - set(known) if labels else ()
        if everywhere or not classes:
            cause = f"Every example has {listed(sorted(everywhere))}" if everywhere else "No example has a finding"
            raise InputError(f"{cause}. Each finding needs examples with it, and examples without.")
    return classes
