"""A case as a reader looks at it: frames to scroll through, or stretches of a recording."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.ndimage import morphological_gradient

from metamed.encoders.base import Encoder
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import PictureSource
from tasksets.inputs.nested.slides import Slides
from tasksets.inputs.nested.with_table import WithTableRows
from tasksets.inputs.sequences.signals import Recordings

_CASES_KEPT = 3  # Decoded, so that scrolling reads no file.
_LONGEST_SIDE, _OUTLINE_SIDE, _POINTS = 4096, 640, 2000
_AMBER = (255, 176, 0)


class _Content:
    """A case with nothing to look at."""

    def layout(self) -> dict[str, Any] | None:
        return None

    def frame(self, number: int) -> NDArray[np.float32]:
        raise InputError(f"The case has no frame {number}.")

    def traces(self, start: float, seconds: float) -> NDArray[np.float32]:
        raise InputError("The case has no such stretch of a recording.")


@dataclass(frozen=True)
class _Frames(_Content):
    """A picture, a volume's slices, or a slide's overview and then its tiles. Each is `[height, width, channels]`."""

    length: int
    first: int  # The one to open with.
    load: Callable[[int], NDArray[np.float32]]

    def layout(self) -> dict[str, Any]:
        return {"frames": self.length, "first": self.first}

    def frame(self, number: int) -> NDArray[np.float32]:
        return self.load(number) if 0 <= number < self.length else super().frame(number)


@dataclass(frozen=True)
class _Recording(_Content):
    """The one recording in a source. A stretch of it is `[leads, samples]`."""

    source: Recordings

    def layout(self) -> dict[str, Any]:
        header = self.source.header(0)
        return {"leads": header.leads, "units": header.units, "seconds": header.seconds}

    def traces(self, start: float, seconds: float) -> NDArray[np.float32]:
        if not 0 <= start < start + seconds:
            return super().traces(start, seconds)
        return self.source.load(0, start=start, end=start + seconds).array


def _content(encoder: Encoder, sample: Cohort) -> _Content:
    source = sample.source.inputs if isinstance(sample.source, WithTableRows) else sample.source
    if isinstance(source, Recordings):
        return _Recording(source.take(sample.rows))
    try:
        picture = encoder.occlusion(sample, 2).picture  # It is in the encoder's own window.
    except InputError:  # Not every encoder can explain itself.
        picture = source.frames(sample.rows[0]) if isinstance(source, PictureSource) else None
    if picture is None:
        return _Content()
    if isinstance(source, Slides):
        tiles = source.tiles(sample.rows[0])
        return _Frames(1 + len(tiles), 0, lambda number: (tiles.frames(number - 1) if number else picture)[0])
    return _Frames(len(picture), len(picture) // 2, picture.__getitem__)


class Viewer:
    """Serves the parts of cases that `sample` finds by their names."""

    def __init__(self, encoder: Encoder, sample: Callable[[str], Cohort]) -> None:
        self._content = lru_cache(_CASES_KEPT)(lambda name: _content(encoder, sample(name)))

    def layout(self, name: str) -> dict[str, Any] | None:
        """How many `frames` a case has; or its `leads`, their `units` and its `seconds`."""
        return self._content(name).layout()

    def frame(self, name: str, number: int) -> str:
        """One frame of a case, as a `data:` address."""
        return as_address(as_image(self._content(name).frame(number)))

    def traces(self, name: str, start: float, seconds: float) -> list[list[float | None]]:
        """Each lead's values over a stretch, evenly spaced, with null in a gap. A long stretch keeps its peaks."""
        if (values := self._content(name).traces(start, seconds)).shape[1] > 2 * _POINTS:
            edges = np.linspace(0, values.shape[1], _POINTS, endpoint=False).astype(int)
            extremes = [each.reduceat(values, edges, axis=1) for each in (np.fmin, np.fmax)]
            values = np.stack(extremes, axis=2).reshape(len(values), -1)
        return np.where(np.isnan(values), np.array(None), values).tolist()


def as_image(frame: NDArray[np.float32]) -> Image.Image:
    """A frame `[height, width, 1 or 3]`, from 0 to 1, in RGB."""
    levels = np.rint(frame.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(np.broadcast_to(levels, (*levels.shape[:2], 3)))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def outlined(frames: NDArray[np.float32], mask: NDArray[np.integer]) -> Image.Image:
    """The frame in which a mask `[frames, height, width]` is largest, with each organ's edge drawn on it."""
    largest = np.count_nonzero(mask, axis=(1, 2)).argmax()
    image = ImageOps.contain(as_image(frames[largest]), (_OUTLINE_SIDE, _OUTLINE_SIDE))
    organs = np.asarray(Image.fromarray(mask[largest].astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    image.paste(_AMBER, mask=Image.fromarray(morphological_gradient(organs, size=3) > 0))
    return image


def as_address(image: Image.Image) -> str:
    """A `data:` address, which a page shows with no further request. Small pictures are magnified, so they are PNG."""
    kind = "jpeg" if max(image.size) >= 512 else "png"
    image.save(file := io.BytesIO(), kind, quality=95, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
