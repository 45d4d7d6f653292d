"""A table's categories become digests of their text, and its ranges become bounds."""

import hashlib
import math
from typing import Any

import torch


def migrate(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    for name in [name for name in values if name.endswith("units._extra_state")]:
        prefix = name.removesuffix("units._extra_state")
        if prefix + "levels" in values and (facts := values[prefix + "_extra_state"]):
            digests = {
                list(facts["columns"]).index(column): [_digest(text) for text in known]
                for column, known in facts["categories"].items()
            }
            values = values | _recoded(values, prefix, digests) | _ranges(values, prefix, digests)
            values[prefix + "_extra_state"] = facts | {"categories": {}}
    return values


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:3])


def _recoded(values: dict[str, Any], prefix: str, digests: dict[int, list[int]]) -> dict[str, Any]:
    """The tensors that held a category as its place in a list."""
    width, levels = len(values[prefix + "log_weights"]), values[prefix + "levels"].clone()
    rows = {name: values[name].clone() for name in ("support.inputs", "support.pool") if values.get(name) is not None}
    for place, known in digests.items():
        lookup = torch.tensor(known, dtype=levels.dtype)
        levels[values[prefix + "sources"] == place] = lookup
        # A bag's instances have one more number in front.
        for column in (each[..., place - width] for each in rows.values() if each.numel() and known):
            column[column >= 0] = lookup[column[column >= 0].long()]
    return rows | {prefix + "levels": levels}


def _ranges(values: dict[str, Any], prefix: str, digests: dict[int, list[int]]) -> dict[str, Any]:
    width = len(values[prefix + "log_weights"])
    bounds, firm = torch.full((3, width), math.nan), torch.zeros(width, dtype=torch.bool)
    facts: dict[str, Any] = {"codes": {}, "categories": {}}
    for known in values[prefix + "units._extra_state"].values():
        place, (low, high) = known["place"], known.get("range", (0, 0))
        firm[place] = True
        if low < high:
            least = max(2 * low - high, low / 2 if low > 0 else -math.inf)
            step = 10 ** math.floor(math.log10(high - low) - 1)
            bounds[:, place] = torch.tensor([least // step * step or least, 0, -((low - 2 * high) // step) * step])
        elif "codes" in known:
            facts["codes"][str(place)] = known["codes"]
        elif known.get("closed"):
            facts["categories"][str(place)] = digests[place]
    return {prefix + "units.bounds": bounds, prefix + "units.firm": firm, prefix + "units._extra_state": facts}
