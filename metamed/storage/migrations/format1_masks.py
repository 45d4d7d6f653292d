"""Format 1 outlined on a grid of 64 points a side, from three stages of a network and a point's plain looks."""

import copy
from typing import Any


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(values["tree"])
    if kind != "encoder" and (encoder := tree["settings"]["encoder"]).get("encoder") == "dense":
        encoder["settings"] |= {"side": 64, "plain": True}
    return values | {"tree": tree}
