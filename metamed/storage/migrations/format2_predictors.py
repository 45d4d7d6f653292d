"""Format 3 has a predictor for each type of label, which stores only what applies to it, and typed metadata."""

from typing import Any

import torch

_RENAMED = {"state.trust": "state.settings", "drift.spreads": "drift.variances"}
_RENAMED_METADATA = {"spread": "variance", "one patient": "one_patient"}
_OF_MASKS = ("calibration.shapes", "calibration.plan")
_OF_SCORES = ("calibration.shift", "calibration.smoothing", "calibration.conformity", "calibration.weights")
# By the type of label, how the names of the values that were stored and never used start.
_UNUSED = {
    "class": _OF_MASKS,
    "multilabel": (*_OF_MASKS, "open_set."),
    "number": (*_OF_MASKS, "open_set.", "cases"),
    "mask": (*_OF_SCORES, "open_set.", "cases", "drift."),
}


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    if kind == "encoder":
        return values
    values = _of_predictor(values) if kind == "predictor" else dict(values)
    for name in ("learner.prior._extra_state", "learner.novelty._extra_state"):
        values[name] = {_RENAMED_METADATA.get(key, key): each for key, each in values[name].items()}
    if values["learner.target._extra_state"].get("as given"):
        values |= {"target": "answer", "learner.target._extra_state": {}}
    return values


def _of_predictor(old: dict[str, Any]) -> dict[str, Any]:
    values = {name: each for name, each in old.items() if not name.startswith(_UNUSED[old["target"]])}
    tested = values.pop("calibration.tested", torch.zeros(()))
    if "calibration.weights" in values:  # All tested classes shared one threshold, as classes of one size do.
        sizes = torch.ones_like(values["calibration.weights"])
        values |= {"calibration.sizes": sizes, "calibration.class_sizes": tested.long()}
    if not values.get("calibration.plan"):
        values.pop("calibration.plan", None)
    return {_RENAMED.get(name, name): each for name, each in values.items()}
