"""What every target offers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from metamed.core.modules import Fitted
from tasksets.cohort import Cohort
from tasksets.episode import Samples

if TYPE_CHECKING:
    from metamed.learners.base import Learner

Frame = dict[str, Tensor]
Labels = Sequence[str] | Any  # A cohort's column will do.


class Target(Fitted):
    """Poses a type of label as a task that any learner can take, and reads the learner's scores back.

    A support set settles a `frame`, such as its mean. `pose` gives the learner its labels in that frame, and `decode`
    turns its scores into logits, or into numbers. `loss` and `least_squares_y` take posed labels and raw scores.

    Attributes:
        name: The cohort's `label_type`.
        exclusive: Whether a row is of one class. Only such targets have a prior, prediction sets and use for a pool.
    """

    name: ClassVar[str]
    exclusive: ClassVar[bool] = False

    def examples(self, learner: "Learner", cohort: Cohort) -> Cohort:
        """The rows that a learner sees of labelled samples."""
        return cohort

    def outputs(self, labels: Labels) -> list[str]:
        """The names of the columns that these labels need."""
        raise NotImplementedError

    def encode(self, labels: Labels, outputs: Sequence[str]) -> Tensor:
        """`[n, outputs]`, float."""
        raise NotImplementedError

    def fit(self, learner: "Learner", cohort: Cohort) -> None:
        """Estimate what the training rows teach about all tasks."""

    @property
    def known(self) -> list[str]:
        """The outputs that `fit` has learned of."""
        return self.facts.get("known", [])

    @property
    def as_given(self) -> bool:
        """True for answers to questions. They weigh as often as they were given, or a rare one would rival "yes"."""
        return self.facts.get("as given", False)

    def support_statistics(self, learner: "Learner", support: Samples) -> Frame:
        return {}

    def pose(self, learner: "Learner", frame: Frame, samples: Samples) -> Samples:
        return samples

    def decode(self, learner: "Learner", frame: Frame, inputs: Tensor, scores: Tensor | None) -> Tensor:
        """`[n, outputs]`. There are no `scores` if the support set was empty."""
        assert scores is not None
        return scores

    def link(self, logits: Tensor, shares: Tensor) -> Tensor:
        """Probabilities, where each output has this share."""
        raise NotImplementedError

    def weights(self, y: Tensor) -> Tensor:
        """Of each example, `[n]`, with a mean of 1."""
        return y.new_ones(len(y))

    def least_squares_y(self, y: Tensor) -> Tensor:
        """What a least-squares fit should aim at for its predictions to serve as scores."""
        raise NotImplementedError

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """What validation chooses by, from what `decode` and `encode` give. Higher is better."""
        raise NotImplementedError
