"""Where networks for pictures come from, a file for each library.

Each file has three functions. `design` makes a `Design` of the library's JSON. `create(design, size, weights)` builds
the network from that alone. `final_stage(network, pictures)` is the library's own output, to check ours against.
A network shows its stages as timm's do, by `forward_intermediates`.
"""

import importlib
import math
from typing import Any, NamedTuple

from torch import Tensor

from tasksets.common.errors import InputError


class Design(NamedTuple):
    """An architecture and its preprocessing, as JSON can hold them.

    Attributes:
        library: The name of the file that builds it.
        arguments: What that file needs to build it.
        native: The side of the pictures that it was trained on.
        mean, std: Of each channel, for pixels from 0 to 1.
    """

    library: str
    architecture: str
    arguments: dict[str, Any]
    native: int
    mean: list[float]
    std: list[float]


def library(name: str) -> Any:
    """The file of that name. It is imported only now, since each library takes seconds."""
    if name not in ("timm_models", "transformers_models"):
        raise InputError(f'This metamed cannot build networks from "{name}". Upgrade metamed.')
    return importlib.import_module(f"{__name__}.{name}")


def as_map(found: Tensor) -> Tensor:
    """A map `[n, width, h, w]` as it is, or from tokens `[n, count, width]` that end in a square grid."""
    if found.ndim == 4:
        return found
    if found.ndim != 3:
        raise ValueError(f"the shape {tuple(found.shape)} is neither of tokens nor of maps")
    side = math.isqrt(int(found.shape[1]))
    return found[:, -side * side :].unflatten(1, (side, side)).movedim(-1, 1)
