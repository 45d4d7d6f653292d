"""An explanation, and its drawing: the input under a heat map."""

import io
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from metamed.analysis.arrays import Floats
from tasksets.common.images import as_image

Pixels = NDArray[np.float32]
_SIDE = 512
# Colour-blind eyes tell these apart too.
_FOR = np.array([255, 176, 0])
_AGAINST = np.array([30, 110, 255])


@dataclass(frozen=True, eq=False)
class Explanation:
    """What in one input speaks for an answer. In a notebook, that of a picture shows its heat map.

    Attributes:
        label: The class or finding that is explained; "value" for a number.
        weights: By part, in the input's order: how far the label's score falls without it. A part with a negative
            weight speaks against the label.
        picture: The input as a viewer shows it, `[frames, height, width, channels]`, or None if it is no picture.
        boxes: Where the first parts lie in the picture: see `Occlusion`.
    """

    label: str
    weights: pd.Series
    picture: Pixels | None = field(default=None, repr=False)
    boxes: Floats | None = field(default=None, repr=False)

    @property
    def heat(self) -> Pixels | None:
        """The weights on the picture's pixels, `[frames, height, width]`. Parts that overlap are averaged."""
        if self.picture is None or self.boxes is None:
            return None
        shape = np.array(self.picture.shape[:3])
        total, count = np.zeros((2, *shape), np.float32)
        starts, ends = np.rint(self.boxes * shape[:, None]).astype(int).transpose(2, 0, 1)
        starts = np.minimum(starts, shape - 1)
        for start, end, weight in zip(starts, np.maximum(ends, starts + 1), self.weights, strict=False):
            total[box := tuple(map(slice, start, end))] += weight
            count[box] += 1
        return total / count.clip(1)

    def strongest(self, count: int = 10) -> pd.Series:
        """The weightiest parts that the heat map does not show, whether they speak for the label or against it."""
        rest = self.weights.iloc[0 if self.boxes is None else len(self.boxes) :]
        return rest[rest != 0].sort_values(key=abs, ascending=False, kind="stable").head(count)

    def _repr_png_(self) -> bytes | None:
        """In a notebook, the picture beside its heat map."""
        if (picture := side_by_side(self)) is None:
            return None
        picture.save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def overlaid(explanation: Explanation) -> tuple[Image.Image, Image.Image] | None:
    """The frames that count most, as they are and under the heat map: amber for the label, and blue against it."""
    if (heat := explanation.heat) is None or (picture := explanation.picture) is None or explanation.boxes is None:
        return None
    # Among frames that count alike, the middle ones are the likeliest to show something.
    order = np.lexsort([abs(np.arange(len(heat)) - (len(heat) - 1) / 2), -heat.max(axis=(1, 2))])
    frames = np.sort(order[:4])
    plain = [_resized(picture[frame]) for frame in frames]
    size = plain[0].size
    blur = np.diff(explanation.boxes[:, 1:]).min(axis=0)[:, 0].clip(max=0.25) * size[::-1] / 4
    maps = gaussian_filter([np.asarray(Image.fromarray(heat[at]).resize(size)) for at in frames], (0, *blur))
    marked = []
    for image, share in zip(plain, maps[..., None] / max(abs(maps).max(), 1e-12), strict=True):
        grey = np.asarray(image.convert("L"))[..., None]
        cover = 0.65 * abs(share)
        marked.append(Image.fromarray((grey + cover * (np.where(share > 0, _FOR, _AGAINST) - grey)).astype(np.uint8)))
    return _montage(plain), _montage(marked)


def side_by_side(explanation: Explanation) -> Image.Image | None:
    """The two pictures of `overlaid` as one."""
    pictures = overlaid(explanation)
    return Image.fromarray(np.hstack(list(map(np.asarray, pictures)))) if pictures else None


def _resized(frame: Pixels) -> Image.Image:
    side = min(max(*frame.shape[:2], _SIDE), 2 * _SIDE)
    return ImageOps.contain(as_image(frame), (side, side))


def _montage(images: list[Image.Image]) -> Image.Image:
    """Up to four pictures, two in a row."""
    width, height = images[0].size
    sheet = Image.new("RGB", (min(len(images), 2) * width, (len(images) + 1) // 2 * height))
    for number, image in enumerate(images):
        sheet.paste(image, (number % 2 * width, number // 2 * height))
    return sheet
