"""Format 2 names a predictor's scorer, says why a file is private, and uses the field's words for its values."""

from typing import Any

import torch

_RENAMED = {
    "learner.familiarity.": "learner.novelty.",
    "familiar.": "novelty.",
    "calibration.chances": "calibration.conformity",
    "state.frame.": "state.statistics.",
}
_KEEP_EXAMPLES = ("local", "mann", "mann-0.1", "matching", "transformer", "transformer-0.1")


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    values = {_renamed(name): value for name, value in values.items()}
    if kind != "encoder":
        fewest = values["learner.record._extra_state"].get("training", {}).get("fewest_patients", 2)
        values["learner.prior._extra_state"] = values["learner.prior._extra_state"] | {"fewest_patients": fewest}
    if kind != "predictor":
        return values
    values["options"] = {name: value for name, value in values["choices"].items() if name != "kind"}
    values["scorer"] = "prior" if "state.known" in values else "plain"
    if "state.pieces" in values:
        values |= {
            f"labels.{name}": each for name, each in zip(values["shots"], values.pop("state.pieces"), strict=True)
        }
    values.pop("support.pieces", None)
    if "support.examples" in values:
        values["support.examples"] = [
            (label, (f"saved {unit}", None, None), soft, description)
            for label, unit, soft, description in values["support.examples"]
        ]
    values["private"] = ["its learner keeps each example's vector"] * (values["tree"]["learner"] in _KEEP_EXAMPLES)
    values["private"] += ["a class has one patient, whose vector it holds"] * (1 in values["shots"].values())
    return values | {"calibration.smoothing": torch.zeros(())}


def _renamed(name: str) -> str:
    return next((new + name.removeprefix(old) for old, new in _RENAMED.items() if name.startswith(old)), name)
