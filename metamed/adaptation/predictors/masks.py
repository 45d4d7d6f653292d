"""The predictor of a class for each pixel."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import torch

from metamed.adaptation.predictor import Predictor
from metamed.analysis.arrays import Flags
from metamed.analysis.segmentation.outlines import MaskCalibration, Outline, segment
from metamed.analysis.segmentation.plans import planned
from metamed.scorers.base import repeatable
from metamed.scorers.options import refuse_options, refuse_unknown
from metamed.storage import Stored, Values, prefixed
from metamed.targets.masks import organ_names
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


class MaskPredictor(Predictor):
    """Outlines organs in pictures or volumes."""

    def predict(self, x: Any, **others: Any) -> list[Any]:
        """For each input its mask: a `Volume` for a volume, and an array `[height, width]` for a picture."""
        refuse_options(self.label_type, **others)
        return [each.mask for each in self.outlines(x)]

    def unusual(self, x: Any) -> Flags:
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
        cohorts = [self.matched(each, []) for each in map(Cohort.labelled, self.cohorts) if each]
        if not cohorts:
            return MaskCalibration()
        cohort = reduce(Cohort.followed_by, cohorts)
        cohort = cohort.take(~pd.Series(cohort.identities).duplicated(keep="last"))
        with torch.no_grad(), repeatable(self.learner, self.options.seed):
            return planned(self.scorer, cohort, self.target.examples(self.learner, cohort))

    def _check_options(self) -> None:
        super()._check_options()
        refuse_unknown("organ with the number", self.options.organs, self.classes[1:])
        if len(set(self.organs.values())) < len(self.organs):
            raise InputError(f"Two organs have the same name: {self.organs}. Give each its own in organs=.")

    def _about(self) -> Values:
        return super()._about() | {"names": {str(number): name for number, name in self.organs.items()}}

    def _stored_results(self) -> Values:
        return prefixed("calibration.", self.calibration._asdict())

    def _restored_results(self, file: Stored) -> Values:
        return {"calibration": MaskCalibration(**file.under("calibration."))}
