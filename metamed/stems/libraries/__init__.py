"""Where networks for pictures come from, a file for each library.

Each file has `design(model)`, which gives a `Design`, and `create(design, size, weights)`, which builds the network
from that alone. A network shows its stages as timm's do, by `forward_intermediates`.
"""

from typing import Any, NamedTuple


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
