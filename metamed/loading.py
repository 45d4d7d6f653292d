"""Opening a model file, and saying what it holds."""

from typing import Any

import torch

from metamed import storage
from metamed.adaptation.predictor import Predictor
from metamed.core.modules import choose_device, clone, seeded
from metamed.core.output import PathLike
from metamed.encoders.pictures.self_supervised import SelfSupervised
from metamed.learners.saving import restored_learner
from metamed.pretraining.outcome import summary
from metamed.storage.companion import companion_of, read_model, seen_by
from metamed.training.train import kept_step
from tasksets.common.errors import InputError, counted, listed

_PRETRAINED = "weights and summaries of the pictures that it was pretrained on (means, directions of variation)"


def load(
    path: PathLike, *, run: PathLike | None = None, device: str | torch.device | None = None, **modules: Any
) -> Any:
    """The `Learner`, `Predictor` or encoder that a file holds. This runs no code of the file's, and uses no network.

    Args:
        run: The folder that `train`, `pretrain` or `save` was given. For a file that lacks its companion, it tells
            `evaluate` exactly which data was seen. By default the one beside the file, if there is one.
        device: By default CUDA where present.
        modules: What the file cannot hold because no registry knows it, by its keyword, such as `encoder=module`.
            The modules' weights are replaced in copies.
    """
    stored, modules = read_model(path), {key: _copy(each) for key, each in modules.items()}
    try:
        with seeded(0):
            model: Any = (SelfSupervised.restored if stored.kind == "encoder" else restored_learner)(stored, modules)
        facts = {"predictor": stored.values, "encoder": model.record.facts}.get(stored.kind)
        run_id = (facts or model.record.facts.get("training", {})).get("run")
        model.fingerprints, unit_digests = seen_by(stored, path, run, run_id)
        model.to(choose_device(device))
        return Predictor.restored(stored, model, unit_digests) if stored.kind == "predictor" else model
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit the code that it names: {str(error)[:300]}. It is damaged, or a module differs from "
            "the one that was saved."
        ) from error


def _copy(value: Any) -> Any:
    return clone(value) if isinstance(value, torch.nn.Module) else value


def describe_file(path: PathLike) -> str:
    """What a model file holds, in words, without building it."""
    stored = read_model(path)
    values, tree = stored.values, stored.values["tree"]
    if stored.kind == "encoder":
        facts = values["encoder.record._extra_state"]
        return _described(["An encoder.", f"Encoder: {_part(tree)}", summary(facts)], [_PRETRAINED], stored, path)
    encoder = tree["settings"].pop("encoder")
    known = values["learner.prior._extra_state"].get("classes") or values["learner.target._extra_state"].get("known")
    of = f" of {listed(known)}" if known and values["target"] != "number" else ""
    lines = [
        f"A {stored.kind}.",
        f"Learner: {tree['learner']} {_settings(tree)}",
        f"Encoder: {_part(encoder)}",
    ]
    if training := values["learner.record._extra_state"].get("training"):
        lines.append(f"Trained on {counted(training['samples'], 'sample')}{of}. {kept_step(training)}")
    derived = ["weights and summaries of the training data (means, directions of variation, a classifier)"] * bool(
        training or known
    )
    if pretraining := values.get("learner.encoder.record._extra_state"):
        lines.append(summary(pretraining))
        derived.append(_PRETRAINED)
    if any(key.endswith("units._extra_state") for key in values):
        derived.append("the names of the table's columns and categories, and their usual ranges")
    if stored.kind == "predictor":
        lines.append("Examples: " + ", ".join(f"{name} {count}" for name, count in values["shots"].items() if count))
        lines.append(f"Answers with: {'a number' if values['target'] == 'number' else listed(values['shots'], 30)}")
        derived.append("what the learner made of the support set, such as its classes' means")
    return _described(lines, derived, stored, path)


def _described(lines: list[str], derived: list[str], stored: storage.Stored, path: PathLike) -> str:
    values = stored.values
    lines = [*lines, "Derived from patients:", *(f"  - {each}" for each in derived or ["nothing"])]
    lines.append("It holds no pictures, file paths or patient identifiers.")
    if reasons := values.get("private"):
        lines.append(f"Treat it as patient data, and keep it for its owner alone: {'; '.join(reasons)}.")
    unlabelled = ", and the same of the unlabelled inputs" * (values.get("support.pool") is not None)
    examples = f"each example's features or row of values, and its label{unlabelled}"
    if "companion" not in values:
        if "support.inputs" in values:
            lines.append(f"It is of format 1, and holds {examples}. Load and save it to move those out.")
    elif "fingerprints.hashes" in values:
        held = f"{examples}; and " * ("support.inputs" in values)
        lines.append(f"Do not hand on {companion_of(path)}, which has {held}hashes of the patients seen.")
    else:
        lines.append("Its companion file is not here, so it cannot be updated." * (stored.kind == "predictor"))
    return "\n".join(line.rstrip() for line in lines if line)


def _part(tree: dict[str, Any]) -> str:
    settings = tree.get("settings", {})
    if isinstance(network := settings.get("network") or settings.get("encoder"), dict):
        return f"{tree['encoder']}, of {_part(network)}"
    return f"{tree.get('encoder') or tree['module']} {_settings(tree)}"


def _settings(tree: dict[str, Any]) -> str:
    shown = ", ".join(f"{key}={value}" for key, value in tree.get("settings", {}).items() if value and key != "recipe")
    return f"({shown})" if shown else ""
