"""How well predicted masks fit the true ones, in figures and in pictures."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from metamed.adaptation.predictor import Predictor
from metamed.analysis.segmentation.outlines import as_frames, grid_of
from metamed.evaluation.report.metrics import DICE, DISTANCE, HD95, VOLUME_ERROR
from metamed.evaluation.trials import Answers
from tasksets.cohort import Cohort
from tasksets.common.images import as_address, as_image
from tasksets.scans.masks import mask_in, stretched

Region = NDArray[np.bool_]
FIGURES = [DICE, DISTANCE, HD95, "true volume", "predicted volume", VOLUME_ERROR]
_COLOURS = np.array([(230, 159, 0), (86, 180, 233), (0, 158, 115), (240, 228, 66), (213, 94, 0), (204, 121, 167)])
_SEEN, _SHOWN = 128, 256  # A picture is reduced to the first size, which blurs text that is burned into it.


def measured(queries: Cohort, predictions: Iterable[Any], organs: Mapping[int, str]) -> Answers:
    """The `FIGURES` of each query and organ. Volumes are in millilitres, or for a picture in pixels."""
    rows = []
    for row, prediction in enumerate(predictions):
        truth, found, grid = mask_in(queries.table, row), as_frames(prediction), grid_of(queries, row)
        spacing = grid.spacing if grid else (1.0, 1.0, 1.0)
        voxel = abs(np.linalg.det(grid.affine)) / 1000 if grid else 1.0
        rows.append([_figures(truth == organ, found == organ, spacing, voxel) for organ in organs])
    return Answers(list(organs.values()), np.array(rows))


def _figures(truth: Region, found: Region, spacing: Sequence[float], voxel: float) -> list[float]:
    distances, true, predicted = surface_distances(truth, found, spacing), voxel * truth.sum(), voxel * found.sum()
    # As in MONAI, HD95 is the larger of the two directions' percentiles.
    hd95 = max(np.percentile(each, 95) for each in distances)
    error = 100 * (predicted / true - 1) if true else np.nan
    return [dice(truth, found), np.concatenate(distances).mean(), hd95, true, predicted, error]


def dice(first: Region, second: Region) -> float:
    """The Dice coefficient, from 0 to 1. It is NaN if both regions are empty."""
    return float(2 * (first & second).sum() / total) if (total := first.sum() + second.sum()) else np.nan


def surface_distances(first: Region, second: Region, spacing: Sequence[float]) -> list[np.ndarray]:
    """The distances from each point on the first's surface to the second's, and those the other way.

    If one region is empty, the one distance is the picture's diagonal. If both are, it is NaN.
    """
    if len(first) == 1:
        first, second, spacing = first[0], second[0], spacing[1:]
    if not first.any() or not second.any():
        diagonal = np.linalg.norm(np.multiply(first.shape, spacing))
        return [np.array([diagonal if (first | second).any() else np.nan])]
    (box,) = ndimage.find_objects((first | second).astype(np.uint8))
    one, other = _surface(first[box]), _surface(second[box])
    return [ndimage.distance_transform_edt(~other, spacing)[one], ndimage.distance_transform_edt(~one, spacing)[other]]


def overlay(predictor: Predictor, query: Cohort) -> str:
    """A PNG of the frame with most organs, as a data URL: the prediction in colour, and the true outlines in white."""
    truth, found = mask_in(query.table, 0), as_frames(predictor.predict(query)[0])
    frame = max(range(len(truth)), key=lambda each: (len(np.unique(truth[each])), np.count_nonzero(truth[each])))
    picture = as_image(query.source.as_pictures("Overlays").frames(query.rows[0])[frame])
    picture.thumbnail((_SEEN, _SEEN))
    shown = np.array(ImageOps.contain(picture, (_SHOWN, _SHOWN)))
    true, predicted = (stretched(each[frame], shown.shape[:2]) for each in (truth, found))
    for organ, colour in zip(np.union1d(truth[truth > 0], found[found > 0]), cycle(_COLOURS)):
        shown[predicted == organ] = 0.55 * shown[predicted == organ] + 0.45 * colour
    for organ in np.unique(true[true > 0]):
        shown[_surface(true == organ)] = 255
    return as_address(Image.fromarray(shown))


def _surface(region: Region) -> Region:
    return region & ~ndimage.binary_erosion(region)
