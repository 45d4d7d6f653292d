"""From a predictor's scores at points to whole masks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional
from tqdm.auto import tqdm

from metamed.encoders.pictures.dense import SIDE
from tasksets.cohort import Cohort
from tasksets.inputs.locations import Locations, centres
from tasksets.scans.geometry import Grid, Volume
from tasksets.scans.masks import Mask

_SMOOTHING = 0.7  # In points, and in slices.
_LARGEST_SPECK = 0.3  # Beside an organ's largest piece.


def segment(scorer: Any, cohort: Cohort) -> Iterator[Volume | Mask]:
    """Every frame is scored, with no hint of where an organ lies."""
    source = cohort.source.as_pictures("Masks")
    values = np.array(scorer.classes).astype(np.int64)
    values = values.astype(np.int32) if values.max() < 2**31 else values
    smallest = [float(scorer.label_statistics.get(name, 0)) for name in scorer.classes]
    for place in tqdm(range(len(cohort)), "Outlining", disable=None, delay=1, leave=False):
        row = cohort.rows[place]
        grey = source.frames(row, scorer.encoder.settings["window"]).mean(axis=-1)
        shape = (len(grey), *(min(side, SIDE) for side in grey.shape[1:]))
        points = Locations(source, np.full(np.prod(shape), row), centres(np.arange(np.prod(shape)), shape))
        frames = (Cohort.bare(points, rows) for rows in np.arange(len(points)).reshape(len(grey), -1))
        scores = torch.stack([scorer(scorer.encoder.prepare(each)) for each in frames])
        smooth = ndimage.gaussian_filter(scores.view(*shape, -1).numpy(), _SMOOTHING, mode="nearest", axes=(0, 1, 2))
        scaled = grey / (grey.std() + 1e-6)
        labels = np.stack([_along_edges(*pair).argmax(axis=0) for pair in zip(smooth, scaled, strict=True)])
        mask = values[_without_specks(labels, smallest)]
        grid = source.grid(row)
        yield grid.from_slices(mask) if grid else mask[0] if len(mask) == 1 else mask


def grid_of(cohort: Cohort, place: int) -> Grid | None:
    """A volume's geometry. A picture has none."""
    return cohort.source.as_pictures("Masks").grid(cohort.rows[place])


def as_frames(mask: Any) -> Mask:
    """What `segment` gives, as `[frames, height, width]`."""
    return mask.slices() if isinstance(mask, Volume) else mask.reshape(-1, *mask.shape[-2:])


def _along_edges(scores: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Scores `[side, side, classes]` enlarged to `[classes, height, width]` by a guided filter (He et al., 2013)."""
    large = functional.interpolate(torch.from_numpy(scores).permute(2, 0, 1)[None], grey.shape, mode="bilinear")[
        0
    ].numpy()
    if max(grey.shape) <= SIDE:
        return large

    def near(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, max(grey.shape) / SIDE, mode="nearest", axes=(-2, -1))

    mean, level = near(grey), near(large)
    slope = (near(grey * large) - mean * level) / (near(grey * grey) - mean * mean + 0.05)
    return near(slope) * grey + near(level - slope * mean)


def _without_specks(labels: np.ndarray, smallest: list[float]) -> np.ndarray:
    """Drops an organ's pieces that are far smaller, beside its largest, than any in the examples."""
    for organ in range(1, len(smallest)):
        pieces = ndimage.label(labels == organ)[0]
        sizes = np.bincount(pieces.ravel())
        specks = sizes < sizes[1:].max(initial=0) * min(_LARGEST_SPECK, smallest[organ] / 3)
        labels[specks[pieces] & (pieces > 0)] = 0
    return labels
