"""The predictor of a class for each pixel."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from metamed.adaptation.predictor import Predictor
from metamed.analysis.segmentation.outlines import MaskCalibration, Outline, segment
from metamed.analysis.segmentation.plans import planned
from metamed.scorers.base import repeatable
from metamed.scorers.options import refuse_options
from metamed.storage import Stored, prefixed
from metamed.targets.masks import organ_names
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown


class MaskPredictor(Predictor):
    """Outlines organs in pictures or volumes."""

    def predict(self, x: Any, **others: Any) -> list[Any]:
        """For each input its mask: a `Volume` for a volume, and an array `[height, width]` for a picture."""
        refuse_options(self.label_type, **others)
        return [each.mask for each in self.outlines(x)]

    def unusual(self, x: Any) -> NDArray[np.bool_]:
        """True for each input in which nothing resembles one of the organs, so that its mask is not to be trusted."""
        return np.array([bool(each.missing) for each in self.outlines(x)], bool)

    def outlines(self, x: Any) -> Iterator[Outline]:
        """For each input in turn, its `mask` and the numbers of the organs that seem to be `missing`."""
        return segment(self.scorer, self.calibration, self.read(x))

    @property
    def organs(self) -> dict[int, str]:
        """Each organ's name, by its number in the masks. One that nobody has named is called by that number."""
        named = organ_names(self.scorer.label_statistics)
        return {int(each): self.options.organs.get(each) or named.get(int(each), each) for each in self.classes[1:]}

    @cached_property
    def calibration(self) -> MaskCalibration:
        """The organs' shapes, and the post-processing that does best on what is left out of the examples."""
        cohorts = [self.matched(each.labelled(), []) for each in self.cohorts if len(each.labelled())]
        if not cohorts:
            return MaskCalibration()
        cohort = reduce(Cohort.followed_by, cohorts)
        cohort = cohort.take(~pd.Series(cohort.identities).duplicated(keep="last"))
        with torch.no_grad(), repeatable(self.learner, self.options.seed):
            return planned(self.scorer, cohort, self.target.examples(self.learner, cohort))

    def _check_options(self) -> None:
        super()._check_options()
        for number in sorted(self.options.organs.keys() - set(self.classes[1:])):
            raise unknown("organ with the number", number, self.classes[1:])
        if len(set(self.organs.values())) < len(self.organs):
            raise InputError(f"Two organs have the same name: {self.organs}. Give each its own in organs=.")

    def _about(self) -> dict[str, Any]:
        return super()._about() | {"names": {str(number): name for number, name in self.organs.items()}}

    def _stored_results(self) -> dict[str, Any]:
        return prefixed("calibration.", self.calibration._asdict())

    def _restored_results(self, file: Stored) -> dict[str, Any]:
        return {"calibration": MaskCalibration(**file.under("calibration."))}
