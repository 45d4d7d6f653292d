"""How training went, in words."""

from typing import Any

from metamed.targets import TARGETS
from tasksets.common.errors import counted


def kept_step(training: dict[str, Any] | None) -> str:
    """Which weights a learner has, in a sentence, from its `record.facts["training"]`."""
    if not training:
        return "Not trained."
    step, count = training["kept_step"], training["scarce_classes"]
    kept = f"Learned its pooling in {training['pooling_steps']} episodes. " if training.get("pooling_steps") else ""
    kept += f"Kept step {step} of {training['steps']}"
    more = f" It does not know {counted(count, 'class', 'classes')} of too few patients." if count else ""
    text = TARGETS[training["label_type"]].accuracy_text
    accuracy = {each["step"]: text(each["accuracy"]) for each in training["validation"]}
    if not accuracy:
        return f"{kept}, without validation.{more}"
    before = f" ({accuracy[0]} at step 0)" if step else ", which no later step clearly beat"
    return f"{kept}: {accuracy[step]} on {training['held_out']} held out{before}.{more}"
