"""What unlabelled inputs add to a support set of new classes."""

from metamed.learners.base import Learner
from tasksets.episode import Samples
from tasksets.errors import InputError


def with_pool(learner: Learner, support: Samples, method: str | None) -> Samples:
    """The examples that the learner adapts to, given `support.unlabelled`."""
    return support


def with_negatives(learner: Learner, support: Samples) -> Samples:
    """The same where the second of `y`'s two columns is empty: the pool has to supply that class."""
    raise InputError("A predictor needs examples of 2 classes. Add examples of another class.")


METHODS = ("none",)
