"""How training went: its record, and the same in words."""

import platform
import warnings
from importlib.metadata import version
from typing import Any

from metamed import storage
from metamed.learners.base import Learner
from metamed.targets import TARGETS
from metamed.training.callbacks import TrainingState
from metamed.training.run import users_parameters
from metamed.training.stages import StageRunner
from metamed.training.validation import Validation
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import counted
from tasksets.fingerprints import Fingerprints
from tasksets.samplers.base import Episodes

_WORTH_TUNING = 0.75  # Below this validation accuracy, the frozen network leaves much to gain.


class UntrainedNetworkWarning(UserWarning):
    """Validation found no step that was better than a user's network as it was given."""


def options_of(episodes: Episodes) -> dict[str, Any]:
    """The sampler's options as JSON. A function stands by its name."""
    return {name: storage.describe(value) for name, value in episodes.options.items()}


def record_of_run(
    stages: StageRunner, episodes: Episodes, cohort: Cohort, seen: Fingerprints, validation: Validation | None
) -> dict[str, Any]:
    """What a finished run adds to its plan. "steps", "kept_step" and "validation" are those of the last stage."""
    each_stage = {state.stage: _record_of_stage(state) for state in stages.states}
    contents = seen.hashes.tobytes() + "\n".join(cohort.column("label").fillna("")).encode()
    return {
        **each_stage["learner"],
        **stages.updates,
        "stages": each_stage,
        "held_out": validation and validation.held_out,
        "ways": episodes.ways,
        "shots": episodes.shots,
        "samples": len(cohort),
        "label_type": cohort.label_type,
        "data": digest_of(contents)[:16],
        "versions": {"python": platform.python_version()} | {name: version(name) for name in ("metamed", "torch")},
    }


def _record_of_stage(state: TrainingState) -> dict[str, Any]:
    validation = [{"step": step} | scores for step, scores in state.validation.items()]
    return {"steps": state.step, "kept_step": state.kept_step, "validation": validation}


def warn_if_untrained(learner: Learner) -> None:
    """Warn if the learner holds a network of the user's, and validation has thrown all of its training away."""
    training = learner.record.metadata.training
    if training["steps"] and not training["kept_step"] and users_parameters(learner):
        warnings.warn(
            f"No step clearly beat step 0 on the held-out data ({training['held_out']}), so the network has its "
            "starting weights. If those are random, give validate= a harder cohort, or False to keep the last step.",
            UntrainedNetworkWarning,
            stacklevel=4,
        )


def kept_step(training: dict[str, Any] | None) -> str:
    """Which weights a learner has, in a few sentences, from its `record.facts["training"]`."""
    if not training:
        return "Not trained."
    text, sentences = TARGETS[training["label_type"]].accuracy_text, []
    if training.get("tune"):
        sentences.append(f"Tuned the network, which got {training['tuned_proportion']:.0%} of the weight.")
    for name, stage in training.get("stages", {"learner": training}).items():
        if not name.startswith(("pooling", "learner")):
            continue
        step, accuracy = stage["kept_step"], {each["step"]: text(each["accuracy"]) for each in stage["validation"]}
        kept = f"Kept step {step} of {stage['steps']}" + " for the pooling" * (name != "learner")
        if accuracy:
            before = f" ({accuracy[0]} at step 0)" if step else ", which no later step clearly beat"
            sentences.append(f"{kept}: {accuracy[step]} on {training['held_out']} held out{before}.")
        else:
            sentences.append(f"{kept}, without validation.")
    if count := training["scarce_classes"]:
        sentences.append(f"It does not know {counted(count, 'class', 'classes')} of too few patients.")
    return " ".join(sentences)


def tuning_advice(training: dict[str, Any]) -> str:
    """A sentence that suggests tuning, if the frozen network leaves the training classes hard to tell apart."""
    could_tune = "pooling" in training["stages"] and not training["tune"] and training["label_type"] == "class"
    if could_tune and max((each["accuracy"] for each in training["validation"]), default=1) < _WORTH_TUNING:
        return "The frozen network tells these classes apart poorly, so tuning it may be worth half an hour."
    return ""
