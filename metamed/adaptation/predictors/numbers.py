"""The predictor of one number an input."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metamed.adaptation.predictors.scoring import GraphOutputs, ScoringPredictor
from metamed.analysis.accuracy import Accuracy, error_interval, measured
from metamed.analysis.arrays import Floats
from metamed.analysis.calibration import of_numbers
from metamed.scorers.options import refuse_options
from metamed.targets.calibration import Calibration, conformal_quantile


class NumberPredictor(ScoringPredictor):
    """Estimates a number from each input, with an interval."""

    def predict(self, x: Any, *, per_patient: bool = False, **others: Any) -> Any:
        """The numbers, as one array. With `per_patient`, a dict of the mean over each patient's inputs."""
        refuse_options(self.label_type, **others)
        answers = self._answered(x, per_patient, lambda scores: scores[:, 0].tolist())
        return answers if per_patient else np.array(answers)

    def predict_interval(self, x: Any, coverage: float = 0.9) -> Floats:
        """For each input, the range `[n, 2]` that holds its number at this coverage. It may be infinite."""
        return self.intervals(torch.from_numpy(self.predict(x))[:, None], coverage)

    def intervals(self, scores: Tensor, coverage: float) -> Floats:
        """The lower and upper bounds `[n, 2]` around estimates `[n, 1]`."""
        error = -conformal_quantile(self.calibration.conformity, self.calibration.weights, coverage)
        return scores.double().numpy() + np.array([-error, error])

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return measured(self.target, self._tested, error_interval)

    @cached_property
    def calibration(self) -> Calibration:
        errors = [] if self.validation else self.learner.record.metadata.errors
        return of_numbers(self._tested, [each for each in errors if each["shots"] <= self.shots["value"]])

    def _graph_outputs(self) -> GraphOutputs:
        return {"value": torch.clone}, {"classes": self.classes}
