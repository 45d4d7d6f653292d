"""A table's categories become digests of their text, and its ranges become bounds."""

import hashlib
import math

import torch

from metamed.storage.migrations.values import Values

Digests = dict[int, list[int]]  # By the index of a column, those of its categories in the order of their old codes.


def migrate(values: Values) -> None:
    for prefix in [name.removesuffix("levels") for name in values if name.endswith(".levels")]:
        if prefix + "units._extra_state" in values and (metadata := values[prefix + "_extra_state"]):
            columns = list(metadata["columns"])
            digests = {columns.index(name): list(map(_digest, texts)) for name, texts in metadata["categories"].items()}
            width = len(values[prefix + "log_weights"])
            _recode(values, prefix, digests, width)
            _bound(values, prefix + "units.", digests, width)
            metadata["categories"] = {}


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:3])


def _recode(values: Values, prefix: str, digests: Digests, width: int) -> None:
    """Change the tensors that held a category as its position in a list."""
    levels = values[prefix + "levels"]
    for index, known in digests.items():
        lookup = levels.new_tensor(known)
        levels[values[prefix + "sources"] == index] = lookup
        for rows in map(values.get, ("support.inputs", "support.pool")):
            if rows is not None and rows.numel() and known:
                column = rows[..., index - width]  # A bag's instances have one more number in front.
                column[column >= 0] = lookup[column[column >= 0].long()]


def _bound(values: Values, prefix: str, digests: Digests, width: int) -> None:
    bounds = values[prefix + "bounds"] = torch.full((3, width), math.nan)
    firm = values[prefix + "firm"] = torch.zeros(width, dtype=torch.bool)
    codes = {}
    categories = {}
    for known in values[prefix + "_extra_state"].values():
        index = known["place"]
        low, high = known.get("range", (0, 0))
        firm[index] = True
        if low < high:
            least = max(2 * low - high, low / 2 if low > 0 else -math.inf)
            step = 10 ** math.floor(math.log10(high - low) - 1)
            bounds[:, index] = torch.tensor([least // step * step or least, 0, -((low - 2 * high) // step) * step])
        elif "codes" in known:
            codes[str(index)] = known["codes"]
        elif known.get("closed"):
            categories[str(index)] = digests[index]
    values[prefix + "_extra_state"] = {"codes": codes, "categories": categories}
