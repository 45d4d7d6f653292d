"""An input cut into parts that can be removed, which is all that `explain` needs of an encoder."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from tasksets.common.errors import InputError


class Occlusion(NamedTuple):
    """The parts of one input: squares, blocks, tiles, columns, terms, words or leads.

    Attributes:
        names: What each part is called, such as "age = 61" or "lead V2".
        without: From booleans `[copies, parts]`, true where a part is removed, to prepared inputs `[copies, ...]`.
            It is given at most `batch_rows` copies at a time, and never removes every one of several parts.
        picture: The input as a viewer shows it: `[frames, height, width, 1 or 3]`, from 0 to 1.
        boxes: Where the first parts lie in it, `[parts, 3, 2]`: the start and the end along the frames, the height and
            the width, as shares from 0 to 1. They may overlap. Further parts, such as columns, have no place.
        alone: Weigh each part by what it scores by itself, not by what is lost without it. That suits large bags.
    """

    names: Sequence[str]
    without: Callable[[Tensor], Tensor]
    picture: NDArray[np.float32] | None = None
    boxes: NDArray[np.float64] | None = None
    alone: bool = False


def grid_boxes(frames: int, down: int, across: int) -> NDArray[np.float64]:
    """The `boxes` of a regular grid, in the order in which an array `[frames, down, across]` is flattened."""
    return np.array(list(product(*(pairwise(np.linspace(0, 1, count + 1)) for count in (frames, down, across)))))


def squares(pixels: Tensor, prepare: Callable[[Tensor], Tensor], grid: int, shown: NDArray[np.float32]) -> Occlusion:
    """A picture `[channels, size, size]` as a grid of squares, each removed by painting it in the median colour."""
    if not 2 <= grid <= (size := pixels.shape[-1]):
        raise InputError(f"grid={grid} must lie between 2 and the pictures' size, {size}.")
    sides = pixels.new_tensor(np.diff(np.linspace(0, size, grid + 1).round())).long()
    colour = pixels.flatten(1).median(dim=1).values[:, None, None]

    def without(removed: Tensor) -> Tensor:
        covered = removed.view(-1, 1, grid, grid).repeat_interleave(sides, dim=2).repeat_interleave(sides, dim=3)
        return prepare(colour.where(covered, pixels))

    return Occlusion(without=without, picture=shown, **named_squares(grid, grid))


def named_squares(down: int, across: int) -> dict[str, Any]:
    """The `names` and `boxes` of a grid of so many squares down and across."""
    names = [f"row {row + 1}, column {column + 1}" for row, column in product(range(down), range(across))]
    return {"names": names, "boxes": grid_boxes(1, down, across)}


def traces(signal: NDArray[np.floating]) -> NDArray[np.float32]:
    """A `picture` of `[leads, samples]`: each lead as a line below the last, scaled to its own range."""
    width, band = 1024, int(np.clip(1024 // len(signal), 16, 256))
    draw = ImageDraw.Draw(image := Image.new("L", (width, band * len(signal)), 255))
    for number, lead in enumerate(np.nan_to_num(signal)):
        heights = band * (number + 0.95 - 0.9 * (lead - lead.min()) / (np.ptp(lead) or 1))
        draw.line(np.stack([np.linspace(0, width, len(lead)), heights], axis=1).ravel().tolist(), fill=0, width=2)
    return np.asarray(image, np.float32)[None, ..., None] / np.float32(255)
