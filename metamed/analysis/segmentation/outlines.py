"""Outlining an input: scoring its points, and post-processing the scores."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from metamed.analysis.segmentation.shapes import Shape, field_of
from metamed.scorers import Scorer
from tasksets.cohort import Cohort
from tasksets.inputs.locations import Locations, centres
from tasksets.scans.geometry import Grid, Volume
from tasksets.scans.masks import Mask

_LARGEST_SPECK = 0.3  # Beside an organ's largest piece.
_MOST_GAIN = 1.5
_POINTS_AT_A_TIME, _MOST_COMPARED = 4096, 200
# In another patient, an organ's core has up to about this many times the examples' variance around their mean vector.
_MOST_VARIANCE = 3.0
Score = Callable[[Tensor], Tensor]  # From prepared points to their scores, `[points, classes]`.


class Plan(NamedTuple):
    """How scores become a mask.

    Attributes:
        position: The weight of the examples' shapes beside the scores.
        registered: Whether a shape moves and scales to fit the scores, or stays where the examples had it.
        offset: What the background's score gains, which thins the organs.
        smoothing: Of the scores, in points and in slices.
        cleaned: Whether pieces that are far smaller than any in the examples are dropped.
    """

    position: float = 0.3
    registered: bool = True
    offset: float = 0.0
    smoothing: float = 0.0
    cleaned: bool = True


class MaskCalibration(NamedTuple):
    """What turns a predictor's scores into masks. The defaults are for one with no examples.

    Attributes:
        scale: The factor on the scores.
        shapes: Each organ's `Shape.packed`.
        plan: The fields of a `Plan`.
        means, variances: Of the vectors of each organ's points in the examples, `[organs, d]` and `[organs]`.
    """

    scale: Tensor = torch.ones(())
    shapes: Tensor = torch.empty(0)
    plan: Mapping[str, Any] = Plan(smoothing=0.7)._asdict()
    means: Tensor = torch.empty(0)
    variances: Tensor = torch.empty(0)


class Outline(NamedTuple):
    """One input's mask, and the numbers of the organs that nothing in the input resembles."""

    mask: Volume | Mask
    missing: list[int]


def segment(scorer: Scorer, calibration: MaskCalibration, cohort: Cohort) -> Iterator[Outline]:
    """Each input's outline. Every frame is scored, with no hint of where an organ lies.

    An organ that nothing resembles, and that scores low everywhere, is left out of the mask.
    """
    source = cohort.source.as_pictures("Masks")
    encoder: Any = scorer.encoder  # One of points, such as `Dense`.
    values = np.array(scorer.classes).astype(np.int64)
    values = values.astype(np.int32) if values.max() < 2**31 else values
    plan = Plan(**calibration.plan)
    shapes = list(map(Shape.unpacked, calibration.shapes))
    for index in tqdm(range(len(cohort)), "Outlining", disable=None, delay=1, leave=False):
        sample, grid = cohort.take([index]), grid_of(cohort, index)
        grey = source.frames(cohort.rows[index], encoder.window).mean(axis=-1)
        scores = scored(scorer, encoder, sample, grey.shape)
        missing = faint = np.zeros(len(values), bool)
        if shapes:
            scores = normalised(scores, float(calibration.scale))
            missing = np.r_[False, _unlike_examples(scorer, calibration, sample, scores[1:], shapes)]
            faint = np.r_[False, core_scores(scores, shapes) < 0.5]
            scores = lifted(scores, shapes)
            scores = with_shapes(scores, placed(scores, shapes, field_of(grid), plan.registered), plan.position)
        pairs = zip(adjusted(scores, plan).swapaxes(0, 1), grey / (grey.std() + 1e-6), strict=True)
        labels = np.stack([_along_edges(*pair).argmax(axis=0) for pair in pairs])
        mask = np.where(missing & faint, 0, values)[without_specks(labels, scorer) if plan.cleaned else labels]
        flat = mask[0] if len(mask) == 1 else mask
        yield Outline(grid.from_slices(mask) if grid else flat, values[missing].tolist())


def scored(score: Score, encoder: Any, sample: Cohort, shape: Sequence[int]) -> np.ndarray:
    """The scores `[outputs, frames, side, side]` of a cohort's one input, which has this shape."""
    grid = (shape[0], *(min(each, encoder.side) for each in shape[1:]))
    batches = (_points(sample, some.numpy(), grid) for some in torch.arange(math.prod(grid)).split(_POINTS_AT_A_TIME))
    return torch.cat([score(encoder.prepare(batch)) for batch in batches]).T.reshape(-1, *grid).numpy()


def _points(sample: Cohort, indices: np.ndarray, grid: tuple[int, ...]) -> Cohort:
    """These points of a grid over a cohort's one input."""
    points = Locations(sample.source.as_pictures(), np.full(len(indices), sample.rows[0]), centres(indices, grid))
    return Cohort.bare(points, np.arange(len(indices)))


def _unlike_examples(
    scorer: Scorer, calibration: MaskCalibration, sample: Cohort, organs: np.ndarray, shapes: Sequence[Shape]
) -> np.ndarray:
    """For each organ's scores, whether even its best points lie far from that organ's points in the examples."""
    unlike = np.zeros(len(organs), bool)
    for index, (mean, variance) in enumerate(zip(calibration.means, calibration.variances, strict=True)):
        if len(core := _core(organs[index], shapes[index])):
            points = _points(sample, core[:: 1 + len(core) // _MOST_COMPARED], organs.shape[1:])
            vectors = scorer.vectors(scorer.encoder.prepare(points))
            unlike[index] = (vectors - mean).square().sum(dim=1).mean() > _MOST_VARIANCE * variance > 0
    return unlike


def _core(organ: np.ndarray, shape: Shape) -> np.ndarray:
    """The flat indices of an organ's highest scores: as many as a quarter of the organ usually takes up."""
    count = math.ceil(shape.share * organ.size / 4)
    return np.sort(np.argpartition(-organ.ravel(), count)[:count])


def core_scores(scores: np.ndarray, shapes: Sequence[Shape]) -> np.ndarray:
    """The mean score of each organ's core; 1 for an organ of unknown size."""
    cores = (organ.ravel()[_core(organ, shape)] for organ, shape in zip(scores[1:], shapes, strict=True))
    return np.array([core.mean() if len(core) else 1 for core in cores], scores.dtype)


def normalised(scores: np.ndarray, scale: float) -> np.ndarray:
    """Any learner's scores, such that a clear point has about 1 for its class and 0 for the others."""
    return (scores - scores.mean(axis=0)) * scale + 1 / len(scores)


def lifted(scores: np.ndarray, shapes: Sequence[Shape]) -> np.ndarray:
    """The scores with each organ's core raised towards 1, as it scores lower in a new patient than in the examples."""
    organs = scores[1:] / core_scores(scores, shapes).clip(1 / _MOST_GAIN, 1)[:, None, None, None]
    return np.concatenate([1 - organs.sum(axis=0, keepdims=True), organs])


def placed(scores: np.ndarray, shapes: Sequence[Shape], field: np.ndarray, registered: bool) -> np.ndarray:
    """Each organ's shape on the scores' grid. Where no shape is known, its own scores stand in."""
    likely, maps = torch.from_numpy(5 * scores).softmax(dim=0)[1:], []
    for organ, shape in zip(likely, shapes, strict=True):
        own = shape.within(field)
        maps.append((own.fitted_to(organ) if registered else own).on(organ.shape) if shape.map.any() else organ.numpy())
    return np.stack(maps)


def with_shapes(scores: np.ndarray, maps: np.ndarray, weight: float) -> np.ndarray:
    """The scores with each organ's placed shape added, and the space outside them added to the background's."""
    return scores + weight * np.concatenate([1 - maps.max(axis=0, keepdims=True), maps])


def adjusted(scores: np.ndarray, plan: Plan) -> np.ndarray:
    """The scores after the plan's smoothing and offset."""
    scores = scipy.ndimage.gaussian_filter(scores, plan.smoothing, mode="nearest", axes=(1, 2, 3))
    scores[0] += plan.offset
    return scores


def grid_of(cohort: Cohort, index: int) -> Grid | None:
    """A volume's geometry. A picture has none."""
    return cohort.source.as_pictures("Masks").grid(cohort.rows[index])


def as_frames(mask: Any) -> Mask:
    """A mask as `[frames, height, width]`."""
    return mask.slices() if isinstance(mask, Volume) else mask.reshape(-1, *mask.shape[-2:])


def _along_edges(scores: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """Scores `[classes, side, side]` enlarged to `[classes, height, width]` by a guided filter (He et al., 2013)."""
    if scores.shape[1:] == grey.shape:
        return scores
    large = functional.interpolate(torch.from_numpy(scores)[None], grey.shape, mode="bilinear")[0].numpy()
    sigma = max(grey.shape) / max(scores.shape[1:])
    near = partial(scipy.ndimage.gaussian_filter, sigma=sigma, mode="nearest", axes=(-2, -1))
    mean, level = near(grey), near(large)
    slope = (near(grey * large) - mean * level) / (near(grey * grey) - mean * mean + 0.05)
    return near(slope) * grey + near(level - slope * mean)


def without_specks(labels: np.ndarray, scorer: Scorer) -> np.ndarray:
    """The labels without an organ's pieces that are far smaller, beside its largest, than the examples'."""
    for organ, name in enumerate(scorer.classes[1:], start=1):
        pieces = scipy.ndimage.label(labels == organ)[0]
        sizes = np.bincount(pieces.ravel())
        specks = sizes < sizes[1:].max(initial=0) * min(_LARGEST_SPECK, float(scorer.label_statistics.get(name, 0)) / 3)
        labels[specks[pieces] & (pieces > 0)] = 0
    return labels
