"""Format 1 squashed pictures to a square, ran a frozen network in float32 on a CPU, and had no learned pooling."""

import copy
from typing import Any


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    _pin(tree := copy.deepcopy(values["tree"]))
    return values | {"tree": tree}


def _pin(tree: Any) -> None:
    if not isinstance(tree, dict) or "settings" not in tree:
        return
    settings = tree["settings"]
    if tree.get("encoder") in ("pretrained", "dense"):
        settings["precision"] = settings.get("precision") or "float32"
    for each in settings.values():
        _pin(each)
