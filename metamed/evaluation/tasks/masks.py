"""Testing on masks."""

import numpy as np
import pandas as pd

from metamed.adaptation.predictors import MaskPredictor
from metamed.evaluation import baselines
from metamed.evaluation.baselines import TrialInputs
from metamed.evaluation.report.base import Figures
from metamed.evaluation.report.measures import Parts
from metamed.evaluation.report.metrics import DICE, DISTANCE, HD95, VOLUME_ERROR, Row, Wording
from metamed.evaluation.tasks import overlap
from metamed.evaluation.tasks.base import Named, Task
from metamed.evaluation.trials import Answers, Trial
from tasksets.cohort import Cohort
from tasksets.scans.masks import mask_in, organs_in, stretched

_METRICS = [DICE, DISTANCE, HD95, VOLUME_ERROR]


class SegmentationTask(Task):
    """An answer holds each organ's `overlap.FIGURES` and not its mask, since masks are large."""

    title = "Segmentation"
    options, absent = ("overlays",), np.nan
    default_count, preloads = 20, False  # So few episodes need not meet every volume.
    wording = Wording(
        _METRICS,
        _METRICS,
        "organ",
        "Dice and the error of volume in percent, distances in millimetres for volumes and in pixels for pictures",
        "Dice is the overlap of the predicted and the true organ. Surface distance is the mean distance between their "
        "borders, and HD95 the 95th percentile of it; an organ that one of them lacks counts as the picture's "
        "diagonal. The error of volume is how far the predicted volume is from the true one, either way.",
    )

    def answers(self, predictor: MaskPredictor, queries: Cohort, trial: Trial) -> Answers:
        return overlap.measured(queries, (each.mask for each in predictor.outlines(queries)), predictor.organs)

    def baselines(self, inputs: TrialInputs) -> Named:
        organs = {number: name or str(number) for number, name in organs_in(inputs.support.table).items()}
        # The first example's mask, stretched over each query, is what position alone tells.
        mask, table = mask_in(inputs.support.table, 0), inputs.queries.table
        copies = (stretched(mask, mask_in(table, row).shape) for row in table.index)
        yield baselines.COPIED, overlap.measured(inputs.queries, copies, organs)

    def measure(self, answers: Answers, labels: np.ndarray) -> Parts:
        return {metric: [abs(answers.values[..., overlap.FIGURES.index(metric)])] for metric in _METRICS}

    def diagnostics(self, figures: Figures, name: str) -> dict[str, list[Row]]:
        """The figures of each test case and organ, with the largest errors of volume first."""
        rows, cases = np.flatnonzero(self.given.column("label").notna()), []
        for trial in figures.trials:
            for answers in trial.answers[name]:
                index = pd.MultiIndex.from_product([rows[trial.query], answers.classes], names=["row", "organ"])
                cases.append(pd.DataFrame(np.concatenate(answers.values), index, overlap.FIGURES))
        # A case that was in several episodes gets its mean over them.
        means = pd.concat(cases).dropna(subset=DICE).groupby(["row", "organ"]).mean()
        means[DICE] *= 100
        worst_first = means.sort_values(VOLUME_ERROR, key=abs, ascending=False, na_position="first").reset_index()
        return {"cases": worst_first.replace({np.nan: None}).to_dict("records")}
