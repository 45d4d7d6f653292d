"""What a model file holds, in words."""

import re
from pathlib import Path
from typing import Any

from metamed.analysis import summary
from metamed.core.output import PathLike
from metamed.pretraining import outcome
from metamed.storage.companion import Companion, ModelFile, companion_of, read_model
from metamed.targets import TARGETS
from metamed.training.outcome import kept_step

_PRETRAINED = "weights and summaries of the pictures that it was pretrained on (means, directions of variation)"


def describe_file(path: PathLike) -> str:
    """What a model file holds, in words, without building it."""
    stored = read_model(path)
    lines = (f"{heading}: {text}" for heading, text in _sections(stored).items())
    return "\n".join([*lines, _companion(stored, path)]).strip()


def summary_of(path: PathLike) -> dict[str, str]:
    """The plain summary that `describe_file` opens with, by heading."""
    return _summary(read_model(path))


def model_card(path: PathLike) -> str:
    """The description as Markdown (Mitchell et al., 2019). It names no path, and users' text in it stays text."""
    body = (f"## {heading}\n\n{_escaped(text)}\n" for heading, text in _sections(read_model(path)).items())
    return "\n".join([f"# Model card: {_escaped(Path(path).stem)}\n", *body])


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]#|&~$])", r"\\\1", " ".join(text.split()))


def _sections(stored: ModelFile) -> dict[str, str]:
    return _summary(stored) | _parts(stored) | {"SHA-256 of the file": stored.checksum}


def _summary(stored: ModelFile) -> dict[str, str]:
    values, derived = stored.values, []
    if stored.kind == "encoder":
        purpose = "An encoder of pictures, which train and adapt can build on."
        opening, derived = {"Purpose": purpose, "Limits": summary.RESEARCH_ONLY}, [_PRETRAINED]
    else:
        kind, target = values.get("learner.encoder.schema", {}).get("kind", "array"), TARGETS[values["target"]]
        holders = {"prior": "classes", "target": "known", "training_classes": "classes"}
        names = (values.get(f"learner.{part}._extra_state", {}).get(key) for part, key in holders.items())
        known: list[str] = next(filter(None, names), [])
        training = values["learner.record._extra_state"].get("training", {})
        opening = summary.of_learner(target, kind, known, training.get("samples", 0))
        if training or known:
            derived.append("weights and summaries of the training data (means, directions of variation, a classifier)")
        if values.get("learner.encoder.record._extra_state"):
            derived.append(_PRETRAINED)
        if any(key.endswith("units._extra_state") for key in values):
            derived.append("the names of the table's columns and categories, and their usual ranges")
        if stored.kind == "predictor":
            own = summary.of_predictor(target, kind, values["shots"], values.get("about", {}))
            opening = own | ({"Training": opening["Training"]} if training else {})
            derived.append("what the learner made of the examples, such as its classes' means, and how it scored them")
    text = "; ".join(derived or ["nothing"])
    text = f"{text[0].upper()}{text[1:]}. It holds no pictures, file paths or patient identifiers."
    if reasons := values.get("private"):
        text += f" Treat it as patient data, and keep it for its owner alone: {'; '.join(reasons)}."
    return opening | {"Date": values.get("date", "not recorded"), "Derived from patients": text}


def _parts(stored: ModelFile) -> dict[str, str]:
    values, tree = stored.values, stored.values["tree"]
    if stored.kind == "encoder":
        return {"Encoder": _part(tree), "Pretraining": outcome.summary(values["encoder.record._extra_state"])}
    encoder, training = tree["settings"].pop("encoder"), values["learner.record._extra_state"].get("training")
    parts = {"Learner": _part(tree) + (f". {kept_step(training)}" if training else ""), "Encoder": _part(encoder)}
    if version := (facts := values.get("learner.encoder._extra_state", {})).get("version"):
        parts["Ontology"] = version + (f"; annotations of {facts['annotations']}" if facts.get("annotations") else "")
    if pretraining := values.get("learner.encoder.record._extra_state"):
        parts["Pretraining"] = outcome.summary(pretraining)
    return parts


def _companion(stored: ModelFile, path: PathLike) -> str:
    """A sentence about the file's companion, where there is something to say."""
    values = stored.values
    has_examples, examples = "support.inputs" in values, "each example's features or row of values, and its label"
    if values.get("support.pool") is not None:
        examples += ", and the same of the unlabelled inputs"
    if "companion" not in values:
        return f"It is of format 1, and holds {examples}. Load and save it to move those out." if has_examples else ""
    if "fingerprints.hashes" in values:
        held = f"{examples}; and " if has_examples else ""
        return f"Do not hand on {companion_of(path)}, which has {held}hashes of the patients seen."
    if stored.kind == "predictor":
        return f"It cannot be updated, since {stored.companion.value}."
    return "" if stored.companion is Companion.ABSENT else f"Note that {stored.companion.value}."


def _part(tree: dict[str, Any]) -> str:
    """The name of a learner, an encoder or a module, with its settings or with the encoder that it holds."""
    name, settings = tree.get("learner") or tree.get("encoder") or tree["module"], tree.get("settings", {})
    if isinstance(inner := settings.get("network") or settings.get("encoder"), dict):
        return f"{name}, of {_part(inner)}"
    settings = {key: each.get("mapping", each) if isinstance(each, dict) else each for key, each in settings.items()}
    shown = ", ".join(f"{key}={value}" for key, value in settings.items() if value and key != "recipe")
    return f"{name} ({shown})" if shown else name
