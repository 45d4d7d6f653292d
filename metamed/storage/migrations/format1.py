"""From format 1, which release 0.1.0 wrote, to format 2."""

import torch

from metamed.storage.migrations import format1_tables
from metamed.storage.migrations.values import Values, parts, rename

_BY_STEPS = ("maml", "fomaml", "anil", "reptile", "metasgd", "finetune")
_REPLACED = ("mann", "transformer", "hypernetwork", "relation")
_KEEP_EXAMPLES = ("local", "mann-0.1", "matching", "transformer-0.1")
_BY_OUTPUT = '{"reading": "output"}'
_RENAMED = {
    "learner.familiarity.": "learner.novelty.",
    "familiar.": "novelty.",
    "calibration.chances": "calibration.conformity",
    "state.frame.": "state.statistics.",
}


def migrate(kind: str, values: Values) -> None:
    rename(values, _RENAMED)
    for part in parts(values["tree"]):
        _pin_defaults(part, part["settings"])
    if kind == "encoder":
        _note_recipes(values["tree"], values, "encoder.")
        return
    encoder = values["tree"]["settings"]["encoder"]
    _note_recipes(encoder, values, "learner.encoder.")
    # Only a predictor's file says which kind its examples were of.
    values["learner.encoder.schema"] = _schema(
        encoder, values, "learner.encoder.", values.get("choices", {}).get("kind")
    )
    format1_tables.migrate(values)
    training = values["learner.record._extra_state"].get("training", {})
    values["learner.prior._extra_state"]["fewest_patients"] = training.get("fewest_patients", 2)
    if kind == "predictor":
        _migrate_predictor(values)


def _pin_defaults(part: Values, settings: Values) -> None:
    """Say what format 1 left unsaid, where format 2 has other defaults or other networks."""
    learner = part.get("learner")
    encoder = part.get("encoder")
    if learner in _BY_STEPS:
        steps = settings.setdefault("inner_steps", 5)
        settings.setdefault("head", "shared")
        settings["test_steps"] = settings.get("test_steps") or steps
    if learner in _REPLACED:
        part["learner"] += "-0.1"
    if encoder in ("pretrained", "dense"):
        settings["precision"] = settings.get("precision") or "float32"
    if encoder == "dense":  # It outlined on a grid, from three stages of a network and a point's plain looks.
        settings.update(side=64, plain=True)


def _note_recipes(part: Values, values: Values, prefix: str) -> None:
    """Format 2 records how a timm network was read. Format 1 shows by its sizes where that was by the output alone."""
    name = part.get("encoder", "")
    settings = part.get("settings", {})
    if name in ("bag", "bag-mean", "bag-max", "bag-attention", "question"):
        _note_recipes(settings["encoder"], values, f"{prefix}inner.")
    vectors = len(values.get(f"{prefix}whitening.log_weights", ()))
    if name == "pretrained" and vectors == 1 < settings["depths"] * len(settings["pools"]):
        settings["recipe"] = _BY_OUTPUT
    if name == "self-taught" and settings["network"].get("encoder") == "pretrained" and len(settings["read"]) == 1:
        settings["network"]["settings"]["recipe"] = _BY_OUTPUT


def _schema(part: Values, values: Values, prefix: str, kind: str | None) -> Values:
    """Format 2 saves the inputs' schema. In format 1 it followed from the encoder's name and metadata."""
    name = part.get("encoder", "")
    settings = part.get("settings", {})
    metadata = values.get(prefix + "_extra_state", {})
    if name.startswith("bag") and "column" in metadata:
        inner = _schema(settings["encoder"], values, prefix + "inner.", metadata["kind"])
        return _of_kind("bag", column=metadata["column"]) | {"inner": inner}
    if name == "question":
        return _of_kind("question") | {"inner": _of_kind("picture")}
    if name == "terms":
        return _of_kind("terms", column=metadata["column"])
    if name == "dense":
        return _of_kind("location")
    if name == "table" and kind != "array":
        return _of_kind("table", columns=metadata["columns"])
    if kind == "picture":
        return _of_kind("picture")
    # The arrays' shape was not kept. It only tells a bare picture from a batch, for which this will do.
    sized = settings["network"].get("settings", {}) if name == "self-taught" else settings
    shape = [0, 0] if settings.get("channels") == 1 else [0, 0, 3]
    return _of_kind("array", shape=shape if sized.get("size") else [])


def _of_kind(kind: str, **settings: object) -> Values:
    return {"kind": kind, "settings": settings}


def _migrate_predictor(values: Values) -> None:
    """Format 2 names a predictor's scorer, and says why a file is private."""
    values["options"] = values.pop("choices")
    values["options"].pop("kind", None)
    values["scorer"] = "prior" if "state.known" in values else "plain"
    values["calibration.smoothing"] = torch.zeros(())
    for name, piece in zip(values["shots"], values.pop("state.pieces", ()), strict=False):
        values[f"labels.{name}"] = piece
    values.pop("support.pieces", None)
    for example in values.get("support.examples", ()):
        example[1] = f"saved {example[1]}", None, None  # Its unit's number stands in for its patient's digest.
    values["private"] = ["its learner keeps each example's vector"] * (values["tree"]["learner"] in _KEEP_EXAMPLES)
    values["private"] += ["a class has one patient, whose vector it holds"] * (1 in values["shots"].values())
