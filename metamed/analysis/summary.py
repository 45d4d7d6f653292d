"""A model in plain sentences: what `inspect`, a model card and the clinician's page open with."""

from typing import Any, NamedTuple

from metamed.storage import Values
from metamed.targets import Target
from tasksets.common.errors import counted, listed
from tasksets.inputs.base import described

RESEARCH_ONLY = "This is research software and not a medical device. Do not base a patient's care on it."
_MOST_NAMED = 30
_FEW = 20


class _Wording(NamedTuple):
    """How a summary speaks of one type of label.

    Attributes:
        answers: What it answers with, if that is not the list of its classes.
        limit: A warning that is particular to the type.
    """

    does: str
    measure: str = ""
    digits: str = ".0%"
    answers: str = ""
    limit: str = ""


_OF_CLASSES = _Wording(
    "Sorts {inputs} into {count:,} classes",
    "balanced accuracy",
    limit="It answers with one of its classes even for a case that has none of them.",
)
_WORDS = {
    "class": _OF_CLASSES,
    "answer": _OF_CLASSES._replace(measure="accuracy"),
    "multilabel": _Wording("Looks for {count:,} findings in {inputs}", "mean AUROC"),
    "number": _Wording("Estimates a number from {inputs}", "mean error", ".3g", "a number"),
    "mask": _Wording("Outlines structures in pictures or volumes"),
}


def accuracy_text(target: Target | type[Target], found: Any) -> str:
    """A predictor's `accuracy`, for a sentence."""
    words = _WORDS[target.name]
    value, low, high = (format(found[key], words.digits) for key in ("value", "low", "high"))
    return f"{words.measure} {value} (95% interval {low} to {high}) on {counted(found['patients'], 'patient')}"


def of_predictor(target: type[Target], kind: str, shots: dict[str, int], about: Values) -> dict[str, str]:
    """A predictor's summary, by heading. `kind` is that of its inputs, and `about` is what its file says of it."""
    words = _WORDS[target.name]
    does = words.does.format(inputs=described(kind).replace("a table", "a table's rows"), count=len(shots))
    shots = {about.get("names", {}).get(name, name): count for name, count in shots.items()}
    counts = {name: count for name, count in shots.items() if count}
    answers = listed(shots, _MOST_NAMED)
    examples = ", ".join(f"{name} ({count:,})" for name, count in counts.items())
    if len(shots) > _MOST_NAMED:
        answers = f"{len(shots):,} classes, such as {listed(list(shots)[:3])}"
    if len(counts) > _MOST_NAMED:
        examples = f"{sum(counts.values()):,} of {len(counts):,} classes"
    for name, threshold in about.get("thresholds", {}).items():
        answers += f'; "{name}" from a probability of {threshold:.4g}'
    accuracy = "Not measured. Run metamed evaluate on patients that it has not seen."
    if found := about.get("accuracy"):
        text = accuracy_text(target, found)
        whose = "who also calibrated it" if about.get("validation") else "among its examples, each left out in turn"
        accuracy = f"{text[0].upper()}{text[1:]} {whose}. Others may be harder."
    limits = [RESEARCH_ONLY, "Another hospital, device or protocol can make it wrong without warning.", words.limit]
    if few := [name for name, count in counts.items() if count < _FEW]:
        limits.append(f"It had under {_FEW} examples{'' if words.answers else ' of ' + listed(few, 5)}.")
    return {
        "Purpose": f"{about.get('purpose', '').strip().rstrip('.')}. {does}.".removeprefix(". "),
        "Answers with": words.answers or answers,
        "Examples": f"{sum(counts.values()):,}" if words.answers else examples or "none",
        "Accuracy": accuracy,
        "Limits": " ".join(filter(None, limits)),
    }


def of_learner(target: type[Target], kind: str, known: list[str], samples: int) -> dict[str, str]:
    """A learner's summary, by heading. `known` are its training classes."""
    classes = f" of {listed(known)}" if known and not _WORDS[target.name].answers else ""
    return {
        "Purpose": f"A learner of {described(kind)}. Given a few labelled examples, adapt makes a predictor of it.",
        "Training": f"Trained on {counted(samples, 'sample')}{classes}." if samples else "None.",
        "Accuracy": "It depends on the task. Run metamed evaluate on classes or sites that it has not seen.",
        "Limits": f"{RESEARCH_ONLY} It may not carry over to another modality, hospital or device.",
    }
