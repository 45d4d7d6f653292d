"""Opening a model file, and saying what it holds."""

from typing import Any

import torch

from metamed import storage
from metamed.adaptation.predictor import Predictor
from metamed.core.modules import choose_device, clone, seeded
from metamed.core.output import PathLike
from metamed.encoders.pictures.self_supervised import SelfSupervised
from metamed.learners.base import Learner
from metamed.pretraining.outcome import summary
from metamed.storage.provenance import folder_beside, load_fingerprints
from metamed.training.train import kept_step
from tasksets.common.errors import InputError, counted, listed

_PRETRAINED = "weights and summaries of the pictures that it was pretrained on (means, directions of variation)"


def load(
    path: PathLike, *, run: PathLike | None = None, device: str | torch.device | None = None, **modules: Any
) -> Any:
    """The `Learner`, `Predictor` or encoder that a file holds. This runs no code of the file's, and uses no network.

    Args:
        run: The folder that `train`, `pretrain` or `save` was given, by which `evaluate` can refuse data already seen.
            By default the one beside the file, if there is one.
        device: By default CUDA where present.
        modules: What the file cannot hold because no registry knows it, by its keyword, such as `encoder=module`.
            The modules' weights are replaced in copies.
    """
    stored = _model_file(path)
    modules, run = {key: _copy(each) for key, each in modules.items()}, run or folder_beside(path)
    try:
        if stored.kind == "encoder":
            with seeded(0):
                encoder = SelfSupervised.restored(stored, modules)
            encoder.fingerprints, _ = load_fingerprints(run, encoder.record.facts.get("run"))
            return encoder.to(choose_device(device))
        with seeded(0):
            learner = Learner.restored(stored, modules)
        learner.to(choose_device(device))
        seen = stored.values if stored.kind == "predictor" else learner.record.facts.get("training", {})
        learner.fingerprints, ties = load_fingerprints(run, seen.get("run"))
        return learner if stored.kind == "learner" else Predictor.restored(stored, learner, ties)
    except InputError as error:
        raise InputError(f"{path} cannot be opened. {error}") from error
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit the code that it names: {str(error)[:300]}. It is damaged, or a module differs from "
            "the one that was saved."
        ) from error


def _copy(value: Any) -> Any:
    return clone(value) if isinstance(value, torch.nn.Module) else value


def _model_file(path: PathLike) -> storage.Stored:
    stored = storage.read(path)
    if stored.kind not in ("learner", "predictor", "encoder"):
        raise InputError(
            f"{path} is a run's {stored.kind}, not a model. Name the file that train, adapt or pretrain wrote."
        )
    return stored


def describe_file(path: PathLike) -> str:
    """What a model file holds, in words, without building it."""
    stored = _model_file(path)
    values, tree = stored.values, stored.values["tree"]
    if stored.kind == "encoder":
        facts = values["encoder.record._extra_state"]
        return _described(["An encoder.", f"Encoder: {_part(tree)}", summary(facts)], [_PRETRAINED])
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
    if training and training["fewest_patients"] < 2:
        derived.append("the vector of any training patient who was alone in a class")
    if any(key.endswith("units._extra_state") for key in values):
        derived.append("the names of the table's columns and categories, and their usual ranges")
    if stored.kind == "predictor":
        lines.append("Examples: " + ", ".join(f"{name} {count}" for name, count in values["shots"].items() if count))
        lines.append(f"Answers with: {'a number' if values['target'] == 'number' else listed(values['shots'], 30)}")
        derived.append(
            "what the learner made of the support set, which holds the vector of any class's only example, "
            "and for some learners of all"
        )
        if "support.inputs" in values:
            what = {"table": "row of values", "terms": "terms"}.get(encoder.get("encoder"), "features")
            unlabelled = ", and the same of the unlabelled inputs" * (values["support.pool"] is not None)
            derived.append(
                f"each support example's {what} and label{unlabelled}; save with updatable=False to drop these"
            )
    return _described(lines, derived)


def _described(lines: list[str], derived: list[str]) -> str:
    lines = [*lines, "Derived from patients:", *(f"  - {each}" for each in derived or ["nothing"])]
    return "\n".join([*(line.rstrip() for line in lines), "It holds no pictures, file paths or patient identifiers."])


def _part(tree: dict[str, Any]) -> str:
    settings = tree.get("settings", {})
    if isinstance(network := settings.get("network") or settings.get("encoder"), dict):
        return f"{tree['encoder']}, of {_part(network)}"
    return f"{tree.get('encoder') or tree['module']} {_settings(tree)}"


def _settings(tree: dict[str, Any]) -> str:
    shown = ", ".join(f"{key}={value}" for key, value in tree.get("settings", {}).items() if value not in (None, False))
    return f"({shown})" if shown else ""
