"""A model in plain sentences: what `inspect`, a model card and the clinician's page open with."""

from collections.abc import Mapping
from typing import Any

from metamed.targets import Target
from tasksets.common.errors import counted, listed
from tasksets.inputs.base import described

RESEARCH_ONLY = "This is research software and not a medical device. Do not base a patient's care on it."
_MOST_NAMED, _FEW = 30, 20
# By the type of label: what a predictor does, and what its accuracy is called.
_WORDS = {
    "class": ("Sorts {inputs} into {count:,} classes", "balanced accuracy"),
    "multilabel": ("Looks for {count:,} findings in {inputs}", "mean AUROC"),
    "number": ("Estimates a number from {inputs}", "mean error"),
    "mask": ("Outlines structures in pictures or volumes", ""),
}
_OTHER_WORDS = ("Labels {inputs}", "accuracy")


def accuracy_text(target: Target | type[Target], found: Any) -> str:
    """A predictor's `accuracy`, for a sentence."""
    digits = ".3g" if "predict_interval" in target.offers else ".0%"
    value, low, high = (format(found[key], digits) for key in ("value", "low", "high"))
    measure = _WORDS.get(target.name, _OTHER_WORDS)[1]
    return f"{measure} {value} (95% interval {low} to {high}) on {counted(found['patients'], 'patient')}"


def of_predictor(target: type[Target], kind: str, shots: Mapping[str, int], about: Mapping[str, Any]) -> dict[str, str]:
    """By heading. `kind` is the inputs', and `about` has the `purpose` and the `accuracy` that the file records."""
    does = _WORDS.get(target.name, _OTHER_WORDS)[0].format(
        inputs=described(kind).replace("a table", "a table's rows"), count=len(shots)
    )
    is_number, counts = "predict_interval" in target.offers, {name: count for name, count in shots.items() if count}
    answers, examples = listed(shots, _MOST_NAMED), ", ".join(f"{name} ({count:,})" for name, count in counts.items())
    if len(shots) > _MOST_NAMED:
        answers = f"{len(shots):,} classes, such as {listed(list(shots)[:3])}"
    if len(counts) > _MOST_NAMED:
        examples = f"{sum(counts.values()):,} of {len(counts):,} classes"
    accuracy = "Not measured. Run metamed evaluate on patients that it has not seen."
    if found := about.get("accuracy"):
        text = accuracy_text(target, found)
        accuracy = f"{text[0].upper()}{text[1:]} among its examples, each left out in turn. Others may be harder."
    limits = [RESEARCH_ONLY, "Another hospital, device or protocol can make it wrong without warning."]
    if "predict_set" in target.offers:
        limits.append("It answers with one of its classes even for a case that has none of them.")
    if few := [name for name, count in counts.items() if count < _FEW]:
        limits.append(f"It had under {_FEW} examples{'' if is_number else ' of ' + listed(few, 5)}.")
    return {
        "Purpose": f"{about.get('purpose', '').strip().rstrip('.')}. {does}.".removeprefix(". "),
        "Answers with": "a number" if is_number else answers,
        "Examples": f"{sum(counts.values()):,}" if is_number else examples or "none",
        "Accuracy": accuracy,
        "Limits": " ".join(limits),
    }


def of_learner(target: type[Target], kind: str, known: list[str], samples: int) -> dict[str, str]:
    """By heading. `known` are its training classes."""
    known = [] if "predict_interval" in target.offers else known
    return {
        "Purpose": f"A learner of {described(kind)}. Given a few labelled examples, adapt makes a predictor of it.",
        "Training": f"Trained on {counted(samples, 'sample')}{f' of {listed(known)}' * bool(known)}."
        if samples
        else "None.",
        "Accuracy": "It depends on the task. Run metamed evaluate on classes or sites that it has not seen.",
        "Limits": f"{RESEARCH_ONLY} It may not carry over to another modality, hospital or device.",
    }
