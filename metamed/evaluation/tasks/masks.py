"""Testing on masks."""

from itertools import islice

import numpy as np

from metamed.adaptation.predictor import Predictor
from metamed.evaluation import baselines
from metamed.evaluation.report.intervals import Floats
from metamed.evaluation.report.metrics import DICE, DISTANCE, Wording
from metamed.evaluation.tasks import overlap
from metamed.evaluation.tasks.base import Named, Shown, Task
from metamed.evaluation.trials import Answers
from tasksets.cohort import Cohort


class SegmentationTask(Task):
    """An answer holds each organ's Dice coefficient and then each one's surface distance, since masks are large."""

    title = "Segmentation"
    default_count, preloads = 20, False  # So few episodes need not meet every volume.
    wording = Wording(
        [DICE, DISTANCE],
        [DICE, DISTANCE],
        "organ",
        "Dice in percent, distances in millimetres for volumes and in pixels for pictures",
        "Shots are the outlined examples. No patient was both an example and a test case. Dice is the overlap of the "
        "predicted and the true organ. Surface distance is the mean distance between their borders; an organ that one "
        "of them lacks counts as the picture's diagonal. Organs count equally.",
    )

    def answers(self, predictor: Predictor, queries: Cohort, outputs: list[str]) -> Answers:
        masks = (predictor.predict(queries.take([row]))[0] for row in range(len(queries)))
        return overlap.measured(queries, masks, outputs)

    def baselines(self, first: Predictor, support: Cohort, queries: Cohort) -> Named:
        yield baselines.COPIED, overlap.measured(queries, overlap.copied(support, queries), first.classes)

    def measure(self, answers: Answers, labels: np.ndarray) -> dict[str, list[Floats]]:
        dice, distance = np.split(answers.values, 2, axis=1)
        return {DICE: [dice], DISTANCE: [distance]}

    def overlays(self, shown: Shown) -> list[str]:
        return [overlap.overlay(query, each.predict(query)[0]) for each, query in islice(shown, self.request.overlays)]
