"""A case as a reader looks at it: frames to scroll through, or stretches of a recording."""

from typing import Any

import numpy as np

from metamed.encoders.base import Encoder
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.images import as_address, as_image
from tasksets.inputs.base import PictureSource
from tasksets.inputs.nested.slides import Slides
from tasksets.inputs.sequences.signals import Recordings

_LONGEST_SIDE, _POINTS = 4096, 2000


class Viewer:
    """Shows a cohort's one case: a recording, a picture, a volume's slices, or a slide's overview and its tiles."""

    def __init__(self, encoder: Encoder, case: Cohort) -> None:
        source, row = case.source.main, case.rows[0]
        self._recording = source.take(case.rows) if isinstance(source, Recordings) else None
        self._tiles: Any = source.tiles(row) if isinstance(source, Slides) else ()
        try:
            picture = None if self._recording else encoder.occlusion(case, 2).picture  # In the encoder's own window.
        except InputError:  # Not every encoder can explain itself.
            picture = source.frames(row) if isinstance(source, PictureSource) else None
        self._frames = () if picture is None else picture
        self._count = len(self._frames) + len(self._tiles)

    def layout(self) -> dict[str, Any] | None:
        """Its `leads`, their `units` and its `seconds`; or how many `frames` it has, and which to show `first`."""
        if self._recording:
            header = self._recording.header(0)
            return {"leads": header.leads, "units": header.units, "seconds": header.seconds}
        return {"frames": self._count, "first": len(self._frames) // 2} if self._count else None

    def frame(self, number: int) -> str:
        """One frame, as a `data:` address."""
        if number not in range(self._count):
            raise InputError(f"The case has no frame {number}.")
        tile = number - len(self._frames)
        image = as_image(self._frames[number] if tile < 0 else self._tiles.frames(tile)[0])
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return as_address(image)

    def traces(self, start: float, seconds: float) -> list[list[float | None]]:
        """Each lead's values over a stretch, evenly spaced, with null in a gap. A long stretch keeps its peaks."""
        if not (self._recording and 0 <= start < start + seconds):
            raise InputError("The case has no such stretch of a recording.")
        values = self._recording.load(0, start=start, end=start + seconds).array
        if values.shape[1] > 2 * _POINTS:
            edges = np.linspace(0, values.shape[1], _POINTS, endpoint=False).astype(int)
            extremes = [each.reduceat(values, edges, axis=1) for each in (np.fmin, np.fmax)]
            values = np.stack(extremes, axis=2).reshape(len(values), -1)
        return np.where(np.isnan(values), np.array(None), values).tolist()
