"""The predictor of any number of findings an input."""

from functools import cached_property
from itertools import compress
from typing import Any

from torch import Tensor

from metamed.adaptation.predictors.probabilities import EVERY_CLASS, ProbabilityPredictor
from metamed.analysis.calibration import of_findings, with_each_finding_fitted
from metamed.scorers.options import ByClass, check_proportions
from metamed.targets.calibration import Calibration
from tasksets.common.errors import InputError


class FindingPredictor(ProbabilityPredictor):
    """Decides for each finding by itself whether an input has it."""

    def decided(self, probabilities: Tensor, thresholds: ByClass) -> Tensor:
        # With no threshold, a finding that is just as likely as not is absent.
        return probabilities >= self._threshold_row(thresholds, otherwise=0.5 + 1e-12)

    def answers(self, scores: Tensor, thresholds: ByClass, allowed: Tensor = EVERY_CLASS) -> list[Any]:
        found = self.decided(self.probabilities(scores, allowed), thresholds)
        rows = zip(found.tolist(), scores[:, 0].isnan().tolist(), strict=True)
        return [None if blank else list(compress(self.classes, row)) for row, blank in rows]

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """How common the probabilities assume each finding to be: as was asked, as in validation, or else a half."""
        asked = self.options.prevalence or {}
        if isinstance(asked, str):
            raise InputError("The prevalence of findings cannot be estimated. Give a number for each.")
        check_proportions("prevalence", asked, self.classes)
        usual = [0.5] * len(self.classes)
        if self.validation:
            y = self._tested.y.double()
            usual = (y.sum(dim=0).clamp(0.5, len(y) - 0.5) / len(y)).tolist()
        return dict(zip(self.classes, usual, strict=True)) | dict(asked)

    @cached_property
    def calibration(self) -> Calibration:
        calibration = of_findings(self._tested, 1 - self.scorer.state["statistics.share"].float().cpu())
        return with_each_finding_fitted(calibration, self._tested) if self.validation else calibration

    def _link(self, logits: Tensor) -> Tensor:
        return (logits + self._prevalences().logit()).sigmoid()
