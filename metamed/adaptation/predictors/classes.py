"""The predictor of one class an input."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from metamed.adaptation.predictors.probabilities import ProbabilityPredictor
from metamed.analysis import attribution
from metamed.analysis.calibration import of_classes, scale_and_shift, with_sets
from metamed.analysis.open_set import OpenSet
from metamed.analysis.review import Review, measured_accuracy, worth
from metamed.analysis.rules import RuleList, distil
from metamed.encoders.base import Encoder
from metamed.storage import Stored, prefixed
from metamed.targets.calibration import Calibration, HeldOut, estimated_prevalence
from metamed.targets.weights import shares_of
from tasksets.common.errors import InputError


class ClassPredictor(ProbabilityPredictor):
    """Sorts each input into one of its classes."""

    def predict_set(self, x: Any, coverage: float = 0.9) -> list[list[str]]:
        """For each input, the classes that cannot be ruled out at this coverage, the likeliest first."""
        parts, thresholds = self.in_parts(self.read(x)), self.thresholds()
        return [each for part in parts for each in self.sets(part.scores, coverage, thresholds)]

    def sets(self, scores: Tensor, coverage: float, thresholds: Mapping[str, float]) -> list[list[str]]:
        """What `predict_set` gives for these scores. A set holds the likeliest class, and the answer."""
        logits = self.calibration.logits(scores.nan_to_num())
        even, probabilities = logits.softmax(dim=1), self._link(logits)
        kept = (even >= self.calibration.set_thresholds(coverage)) | (even == even.amax(dim=1, keepdim=True))
        kept |= self.decided(probabilities, {}) | self.decided(probabilities, thresholds) | scores.isnan()
        order, classes = probabilities.argsort(dim=1, descending=True, stable=True), np.array(self.classes, object)
        return [classes[row[keep[row]]].tolist() for row, keep in zip(order.numpy(), kept.numpy(), strict=True)]

    def decided(self, probabilities: Tensor, thresholds: Mapping[str, float]) -> Tensor:
        if thresholds:
            # A class that reaches its threshold comes before all others, and one that misses it after them. Among
            # several that do either, the one that comes furthest is first.
            least = self._threshold_row(thresholds, otherwise=torch.inf)
            reach = probabilities / least
            probabilities = torch.where(least > 1, probabilities, torch.where(reach >= 1, reach + 1, reach - 2))
        return functional.one_hot(probabilities.argmax(dim=1), len(self.classes)) > 0

    def answers(self, scores: Tensor, thresholds: Mapping[str, float]) -> list[Any]:
        # A temperature alone changes no answer, and is costly to fit.
        shifted = thresholds or self.options.prevalence or self.options.validation_patients
        best = (self.decided(self.probabilities(scores), thresholds).byte() if shifted else scores).argmax(dim=1)
        pairs = zip(best.tolist(), scores[:, 0].isnan().tolist(), strict=True)
        return [None if blank else self.classes[index] for index, blank in pairs]

    def novelty(self, x: Any) -> NDArray[np.float64]:
        """A score for each input, which is higher if it is of none of the predictor's classes."""
        scorer, cohort = self.scorer, self.read(x)
        return scorer.map(lambda inputs: self._open_set.novelty(scorer, inputs), cohort, checked=False).double().numpy()

    def unusual(self, x: Any, false_alarms: float = 0.05) -> NDArray[np.bool_]:
        """True for each input whose prediction is not to be trusted.

        That is one of another sort altogether than the examples and the training data, or one whose `novelty` only a
        proportion `false_alarms` of the known classes' inputs reach.
        """
        encoder, limit = self.scorer.encoder, self._open_set.limit(false_alarms)
        same_vectors = type(encoder).plain_vectors is Encoder.plain_vectors  # Then a network need not run again.

        def flags(inputs: Tensor) -> Tensor:
            foreign = self._foreign(plain := encoder.plain_vectors(inputs))
            if limit == np.inf:
                return foreign
            return foreign | (self._open_set.novelty(self.scorer, inputs, plain if same_vectors else None) > limit)

        return self._flagged(x, flags)

    def regions(self, x: Any, grid: int = 6) -> NDArray[np.float32]:
        """For each picture, how much each square of a grid counted for its predicted class: `[n, grid, grid]`."""
        return attribution.regions(self, self.read(x), grid)

    def rules(self, x: Any, most: int = 5) -> RuleList:
        """A list of at most so many readable rules that imitates this predictor on rows of a table."""
        return distil(self, self.read(x), most)

    def review(self) -> Review:
        """How well the support set predicts itself, one patient of each class being left out at a time."""
        known = self.learner.known if self.options.keep_known else []
        return Review.of(self._kept_support("reviewed"), self._reviewed, self.calibration, self.shots, known)

    def worth(self) -> NDArray[np.float64]:
        """Each labelled example's worth, in the order given: how far the other patients bear its label out.

        It is the label's lead over the next class when the example's patient is left out, and below 0 for a label that
        is probably wrong. An example that cannot be left out, as the only one of its class, gets 0.
        """
        return worth(self._kept_support("reviewed"), self._reviewed)

    def estimate_prevalence(self, x: Any) -> dict[str, float]:
        """The proportion of each class among unlabelled inputs."""
        return self._estimated_prevalence(self.scores(x))

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """How common the probabilities assume each class to be: as was asked, as in validation, or else equally."""
        asked = self.options.prevalence
        if asked == "estimate":
            if self.support is None or self.support.pool is None:
                raise InputError('prevalence="estimate" needs inputs to estimate it from. Give unlabelled= too.')
            return self._estimated_prevalence(self.scorer(self.support.pool))
        if self.validation and not asked:
            counts = self._tested.y.double().sum(dim=0).clamp(min=0.5)
            return dict(zip(self.classes, (counts / counts.sum()).tolist(), strict=True))
        return shares_of(asked or {}, self.classes)

    @cached_property
    def accuracy(self) -> dict[str, float] | None:
        if not self.validation:
            return super().accuracy
        answers = self.decided(self.probabilities(self._tested.scores), self.thresholds())
        return measured_accuracy(self.target, self._tested._replace(scores=answers.float()))

    @cached_property
    def calibration(self) -> Calibration:
        held = self._tested
        if self.validation and self._can_shift(held):
            return with_sets(Calibration(*scale_and_shift(held.scores, held.y, len(set(held.units)))), held)
        return with_sets(of_classes(held, self.target.weights(held.y), self.scorer.expected_scale()), held)

    def _can_shift(self, held: HeldOut) -> bool:
        """Whether these cases can show the scores' bias towards each class."""
        return bool(held.patients.min() > 1)

    def _link(self, logits: Tensor) -> Tensor:
        return (logits + self._prevalences().log()).softmax(dim=1)

    def _estimated_prevalence(self, scores: Tensor) -> dict[str, float]:
        found = estimated_prevalence(self.calibration.logits(scores).softmax(dim=1))
        return dict(zip(self.classes, found.tolist(), strict=True))

    @cached_property
    def _reviewed(self) -> HeldOut:
        return self.scorer.held_out(self._kept_support("reviewed"), self.options, most_folds=25)

    @cached_property
    def _open_set(self) -> OpenSet:
        if self.support is None or not self._has_patients:
            return OpenSet()
        return OpenSet.of(self.scorer, self.support, lambda: self._held_out)

    def _stored_results(self) -> dict[str, Any]:
        return super()._stored_results() | prefixed("open_set.", self._open_set._asdict())

    def _restored_results(self, file: Stored) -> dict[str, Any]:
        stored = file.under("open_set.")
        return super()._restored_results(file) | ({"_open_set": OpenSet(**stored)} if stored else {})


class AnswerPredictor(ClassPredictor):
    """Answers questions about pictures. How common an answer is depends on the question, so it has no prevalence."""

    @cached_property
    def prevalence(self) -> dict[str, float]:
        return {} if self.options.prevalence is None else self._estimated_prevalence(torch.empty(0))

    def _estimated_prevalence(self, scores: Tensor) -> dict[str, float]:
        raise InputError("Answers to questions have no prevalence, since that depends on the question.")

    def _can_shift(self, held: HeldOut) -> bool:
        return False

    def _link(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)
