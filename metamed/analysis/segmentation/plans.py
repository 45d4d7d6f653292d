"""Choosing how scores become masks, by what does best on patients or slices that are left out of the examples."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metamed.analysis.segmentation.outlines import (
    MaskCalibration,
    Plan,
    Score,
    adjusted,
    grid_of,
    lifted,
    normalised,
    placed,
    scored,
    with_shapes,
    without_specks,
)
from metamed.analysis.segmentation.shapes import Shape, field_of
from metamed.nn.functional import class_means
from metamed.scorers import Scorer
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.scans.masks import mask_in, stretched

_CHOICES = {
    "position": (0.0, 0.6),
    "registered": (False,),
    "offset": (-0.2, 0.2, 0.4),
    "smoothing": (0.7,),
    "cleaned": (False,),
}
_LEAST_GAIN = 0.02  # In Dice. Less is within the noise of so few examples, and the default stays.
_MOST_LEFT_OUT, _MOST_SHAPES = 3, 20
Trial = Callable[[Plan], float]  # A plan's Dice coefficient on one example.


def planned(scorer: Scorer, cohort: Cohort, points: Cohort) -> MaskCalibration:
    """The scale of the scores, the organs' shapes and the plan, from outlined examples and their `points`."""
    examples = _Examples(scorer, cohort, points)
    plan, trials = Plan(), list(examples.trials())
    dice = cache(lambda plan: np.mean([trial(plan) for trial in trials]))
    for name, values in _CHOICES.items() if trials else ():
        best = max((plan._replace(**{name: value}) for value in values), key=dice)  # type: ignore[arg-type]
        plan = best if dice(best) > dice(plan) + _LEAST_GAIN else plan
    shapes = torch.stack([shape.packed() for shape in examples.shapes()])
    vectors, organs = scorer.vectors(examples.inputs), examples.y[:, 1:]
    means = class_means(vectors, organs)
    variances = class_means(vectors.square(), organs).sum(dim=1) - means.square().sum(dim=1)
    scale = torch.tensor(examples.scale(scorer(examples.inputs)))
    return MaskCalibration(scale, shapes, plan._asdict(), means, variances)


class _Examples:
    """Outlined inputs, and the points that were drawn from them.

    Attributes:
        inputs, y: The points as the encoder prepared them, and their one-hot classes.
        own: For each of the first inputs, the shape of each organ that it shows.
    """

    def __init__(self, scorer: Scorer, cohort: Cohort, points: Cohort) -> None:
        self.scorer, self.cohort = scorer, cohort
        self.source: Any = points.source
        self.inputs = scorer.encoder.prepare(points)
        self.y = scorer.learner.target.encode(points.column("label"), scorer.classes)
        self.organs, self.own = list(map(int, scorer.classes[1:])), []
        for row in range(min(len(cohort), _MOST_SHAPES)):
            mask, field = mask_in(cohort.table, row), field_of(grid_of(cohort, row))
            self.own.append({each: Shape.of(mask == each, field) for each in self.organs if (mask == each).any()})

    def shapes(self, without: int | None = None) -> list[Shape]:
        """Each organ's mean shape, perhaps `without` the masks of one of the cohort's units."""
        some = [each for each, unit in zip(self.own, self.cohort.units, strict=False) if unit != without]
        return [Shape.mean([each[organ] for each in some if organ in each]) for organ in self.organs]

    def scale(self, scores: Tensor, rows: Any = slice(None)) -> float:
        """The factor by which the scores of points that were learned from come nearest to their one-hot labels."""
        y, centred = self.y[rows], scores - scores.mean(dim=1, keepdim=True)
        weights = self.scorer.learner.target.weights(y)
        return float(weights @ (centred * y).sum(dim=1) / (weights @ centred.square().sum(dim=1)).clamp(min=1e-12))

    def trials(self) -> Iterator[Trial]:
        """A few patients, each left out in turn; or else the slices of the one patient there is."""
        units = self.cohort.units
        shown = [row for row, organs in enumerate(self.own) if organs]
        if not self.y.any(dim=0).all():  # An organ is known from training alone, so none of this could find it.
            return
        if len(set(units[shown])) == 1:
            yield self._by_slices(shown[0])
            return
        for row in list({units[row]: row for row in shown}.values())[:_MOST_LEFT_OUT]:
            score = self._without(np.isin(self.source.owners, self.cohort.rows[units == units[row]]))
            yield self._trial(row, self._scored(row, score), self.shapes(without=units[row]))

    def _by_slices(self, row: int) -> Trial:
        """The organs are cut into four slabs, or a picture's into strips, and every second one is left out in turn.

        The example's own shapes would fit it perfectly, so they are distorted.
        """
        inside = self.source.points[(self.y[:, 0] == 0).numpy()]
        axis = 0 if len(np.unique(inside[:, 0])) >= 4 else 2
        cuts = np.quantile(inside[:, axis], [0.25, 0.5, 0.75]) + 1e-6
        odd = np.digitize(self.source.points[:, axis], cuts) % 2 == 1
        halves = self._without(odd), self._without(~odd)
        both = self._scored(row, lambda inputs: torch.cat([score(inputs) for score in halves], dim=1))
        count = both.shape[axis + 1]
        odd = np.digitize((np.arange(count) + 0.5) / count, cuts) % 2 == 1
        scores = np.where(odd.reshape(-1, *[1] * (2 - axis)), *np.split(both, 2))
        return self._trial(row, scores, [each.distorted() for each in self.shapes()])

    def _without(self, left_out: np.ndarray) -> Score:
        """Scaled scores, from the other points. A class that has no others keeps its own."""
        kept, learner = torch.from_numpy(~left_out), self.scorer.learner
        kept |= self.y[:, ~self.y[kept].any(dim=0)].any(dim=1)
        state = learner.adapt(Samples(learner.to_device(self.inputs[kept]), learner.to_device(self.y[kept])))

        def score(inputs: Tensor) -> Tensor:
            return learner.score(state, learner.to_device(inputs)).float().cpu()

        scale = self.scale(score(self.inputs[kept]), kept)
        return lambda inputs: scale * score(inputs)

    def _scored(self, row: int, score: Score) -> np.ndarray:
        return scored(score, self.scorer.encoder, self.cohort.take([row]), mask_in(self.cohort.table, row).shape)

    def _trial(self, row: int, scores: np.ndarray, shapes: list[Shape]) -> Trial:
        scores, field = lifted(normalised(scores, 1), shapes), field_of(grid_of(self.cohort, row))
        truth = stretched(mask_in(self.cohort.table, row), scores.shape[1:])
        maps = cache(lambda registered: placed(scores, shapes, field, registered))

        def dice(plan: Plan) -> float:
            labels = adjusted(with_shapes(scores, maps(plan.registered), plan.position), plan).argmax(axis=0)
            labels = without_specks(labels, self.scorer) if plan.cleaned else labels
            pairs = [(labels == index, truth == organ) for index, organ in enumerate(self.organs, start=1)]
            return float(np.mean([(2 * (a & b).sum() + 1e-6) / (a.sum() + b.sum() + 1e-6) for a, b in pairs]))

        return dice
