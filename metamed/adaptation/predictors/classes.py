"""The predictor of one class an input."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from metamed.adaptation.predictors.probabilities import EVERY_CLASS, ProbabilityPredictor
from metamed.analysis import attribution
from metamed.analysis.accuracy import Accuracy, measured
from metamed.analysis.arrays import Flags, Floats
from metamed.analysis.calibration import of_classes, scale_and_shift, with_sets
from metamed.analysis.open_set import OpenSet
from metamed.analysis.review import Review, worth
from metamed.analysis.rules import RuleList, distil
from metamed.encoders.base import Encoder
from metamed.scorers.held_out import cross_validated
from metamed.scorers.options import ByClass, every_prevalence
from metamed.storage import Stored, Values, prefixed
from metamed.targets.calibration import Calibration, HeldOut, estimated_prevalence
from tasksets.common.errors import InputError


class ClassPredictor(ProbabilityPredictor):
    """Sorts each input into one of its classes."""

    _has_bias = True  # Whether a shift of each class's scores means anything.

    def predict_set(self, x: Any, coverage: float = 0.9) -> list[list[str]]:
        """For each input, the classes that cannot be ruled out at this coverage, the likeliest first."""
        parts = self.in_parts(self.read(x))
        thresholds = self.thresholds()
        return [each for part in parts for each in self.sets(part.scores, coverage, thresholds)]

    def sets(
        self, scores: Tensor, coverage: float, thresholds: ByClass, allowed: Tensor = EVERY_CLASS
    ) -> list[list[str]]:
        """What `predict_set` gives for these scores. A set holds the likeliest class, and the answer."""
        even = self.calibration.logits(scores).softmax(dim=1)
        probabilities = self.probabilities(scores.nan_to_num(), allowed)
        kept = (even >= self.calibration.set_thresholds(coverage)) | (even == even.amax(dim=1, keepdim=True))
        kept |= self.decided(probabilities, {}) | self.decided(probabilities, thresholds) | scores.isnan()
        kept &= allowed
        order = probabilities.argsort(dim=1, descending=True, stable=True)
        classes = np.array(self.classes, object)
        return [classes[row[keep[row]]].tolist() for row, keep in zip(order.numpy(), kept.numpy(), strict=True)]

    def decided(self, probabilities: Tensor, thresholds: ByClass) -> Tensor:
        if thresholds:
            # A class that reaches its threshold comes before all others, and one that misses it after them. Among
            # several that do either, the one that comes furthest is first.
            least = self._threshold_row(thresholds, otherwise=torch.inf)
            reach = probabilities / least
            ranks = torch.where(least > 1, probabilities, torch.where(reach >= 1, reach + 1, reach - 2))
            probabilities = ranks.masked_fill(probabilities == 0, -3)  # A class that is ruled out comes last of all.
        return functional.one_hot(probabilities.argmax(dim=1), len(self.classes)) > 0

    def answers(self, scores: Tensor, thresholds: ByClass, allowed: Tensor = EVERY_CLASS) -> list[Any]:
        # A temperature alone changes no answer, and is costly to fit.
        if thresholds or self.options.prevalence or self.options.validation_patients or not allowed.all():
            scores = self.probabilities(scores, allowed)
        best = self.decided(scores, thresholds).byte().argmax(dim=1)
        names = [*self.classes, None]
        return [names[index] for index in best.masked_fill(scores[:, 0].isnan(), -1).tolist()]

    def novelty(self, x: Any) -> Floats:
        """A score for each input, which is higher if it is of none of the predictor's classes."""
        novelty = partial(self._open_set.novelty, self.scorer)
        return self.scorer.map(novelty, self.read(x), checked=False).double().numpy()

    def unusual(self, x: Any, false_alarms: float = 0.05) -> Flags:
        """True for each input whose prediction is not to be trusted.

        That is one of another sort altogether than the examples and the training data, or one whose `novelty` only a
        proportion `false_alarms` of the known classes' inputs reach.
        """
        encoder = self.scorer.encoder
        limit = self._open_set.limit(false_alarms)
        same_vectors = type(encoder).plain_vectors is Encoder.plain_vectors  # Then a network need not run again.

        def flags(inputs: Tensor) -> Tensor:
            foreign = self._novelty.far(plain := encoder.plain_vectors(inputs)).cpu()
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
        known = self.options.known_to(self.learner)
        return Review.of(self._examples, self._reviewed, self.calibration, self.shots, known)

    def worth(self) -> Floats:
        """Each labelled example's worth, in the order given: how far the other patients bear its label out.

        It is the label's lead over the next class when the example's patient is left out, and below 0 for a label that
        is probably wrong. An example that cannot be left out, as the only one of its class, gets 0.
        """
        return worth(self._examples, self._reviewed)

    def estimate_prevalence(self, x: Any) -> dict[str, float]:
        """The proportion of each class among unlabelled inputs."""
        return self._estimated_prevalence(self.scores(x))

    @cached_property
    def prevalence(self) -> dict[str, float]:
        """How common the probabilities assume each class to be: as was asked, as in validation, or else equally."""
        asked = self.options.prevalence
        if asked == "estimate":
            if (pool := self._examples.pool) is None:
                raise InputError('prevalence="estimate" needs inputs to estimate it from. Give unlabelled= too.')
            return self._estimated_prevalence(self.scorer(pool))
        if self.validation and not asked:
            counts = self._tested.y.double().sum(dim=0).clamp(min=0.5)
            return dict(zip(self.classes, (counts / counts.sum()).tolist(), strict=True))
        return every_prevalence(asked or {}, self.classes)

    @cached_property
    def accuracy(self) -> Accuracy | None:
        if not self.validation:
            return super().accuracy
        answers = self.decided(self.probabilities(self._tested.scores), self.thresholds())
        return measured(self.target, self._tested._replace(scores=answers.float()))

    @cached_property
    def calibration(self) -> Calibration:
        held = self._tested
        # With two patients of each class, a validation cohort also shows the scores' bias towards each.
        if self.validation and self._has_bias and held.patients.min() > 1:
            calibration = Calibration(*scale_and_shift(held.scores, held.y, held.patient_count))
        else:
            calibration = of_classes(held, self.target.weights(held.y), self.scorer.expected_scale())
        return with_sets(calibration, held)

    def _link(self, logits: Tensor) -> Tensor:
        return (logits + self._prevalences().log()).softmax(dim=1)

    def _estimated_prevalence(self, scores: Tensor) -> dict[str, float]:
        found = estimated_prevalence(self.calibration.logits(scores).softmax(dim=1))
        return dict(zip(self.classes, found.tolist(), strict=True))

    @cached_property
    def _reviewed(self) -> HeldOut:
        return cross_validated(self.scorer, self._kept_support("reviewed"), most_folds=25)

    @cached_property
    def _open_set(self) -> OpenSet:
        if not self.support or 0 in self.shots.values():  # Nothing would show the other classes' false alarms.
            return OpenSet()
        return OpenSet.of(self.scorer, self.support, lambda: self._held_out)

    def _stored_results(self) -> Values:
        return super()._stored_results() | prefixed("open_set.", self._open_set._asdict())

    def _restored_results(self, file: Stored) -> Values:
        stored = file.under("open_set.")
        return super()._restored_results(file) | ({"_open_set": OpenSet(**stored)} if stored else {})


class AnswerPredictor(ClassPredictor):
    """Answers questions about pictures. How common an answer is depends on the question, so it has no prevalence."""

    _has_bias = False

    @cached_property
    def prevalence(self) -> dict[str, float]:
        return {} if self.options.prevalence is None else self._estimated_prevalence(torch.empty(0))

    def _estimated_prevalence(self, scores: Tensor) -> dict[str, float]:
        raise InputError("Answers to questions have no prevalence, since that depends on the question.")

    def _link(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)
