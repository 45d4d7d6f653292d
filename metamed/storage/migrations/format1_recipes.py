"""Format 2 records how a timm network was read. Format 1 shows by its sizes where that was by the output alone."""

import copy
from typing import Any

_BY_OUTPUT = '{"reading": "output"}'


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(values["tree"])
    part, prefix = (tree, "encoder.") if kind == "encoder" else (tree["settings"]["encoder"], "learner.encoder.")
    while part.get("encoder") in ("bag", "bag-mean", "bag-max", "bag-attention", "question"):
        part, prefix = part["settings"]["encoder"], f"{prefix}inner."
    settings = part.get("settings", {})
    parts = len(values.get(f"{prefix}whitening.log_weights", ()))
    if part.get("encoder") == "pretrained" and parts == 1 < settings["depths"] * len(settings["pools"]):
        settings["recipe"] = _BY_OUTPUT
    network = settings["network"] if part.get("encoder") == "self-taught" else {}
    if network.get("encoder") == "pretrained" and len(settings["read"]) == 1:
        network["settings"]["recipe"] = _BY_OUTPUT
    return values | {"tree": tree}
