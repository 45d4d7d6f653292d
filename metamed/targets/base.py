"""The base class of targets, and what a target uses of a learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.encoders.base import Encoder
from metamed.nn.fitted import Fitted
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.inputs.base import Rows

Tensors = dict[str, Tensor]
Fields = dict[str, Any]
Answering = Callable[[int], tuple[Tensor, Tensor]]  # From a number of shots to held-out answers and their labels.
Outputs = Sequence[str]
Labels = Sequence[str] | Any  # A cohort's column will do.


class Embedder(Protocol):
    """What a target uses of a learner."""

    encoder: Encoder
    most_examples: ClassVar[int]

    @property
    def regresses(self) -> bool: ...
    def embed(self, cohort: Cohort, function: Callable[[Tensor], Tensor] | None = None) -> Tensor: ...
    def to_device(self, tensor: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class KnownOutputs:
    """The outputs that a target has learned of in training."""

    known: Outputs = ()


class Target(Fitted):
    """How one type of label is given to a learner, and how the learner's scores become logits or numbers.

    `encode_targets` gives the learner its labels relative to the support set's statistics, such as its mean, and
    `decode` undoes that. `loss` and `least_squares_y` take encoded targets and raw scores.

    Attributes:
        name: What a model file calls it.
        label_type: That of the cohorts that it takes.
        keeps_known: Whether what training knew is kept beside any support set in an evaluation.
        reads_vectors: Whether it uses inputs only through the encoder's vectors, as in `Traits`.
        free_text: Whether labels are free text, and so are not checked for misspellings.
        sides: How many columns a learner may be given for each output.
    """

    name: ClassVar[str]
    label_type: ClassVar[str]
    keeps_known: ClassVar[bool] = True
    reads_vectors: ClassVar[bool] = True
    free_text: ClassVar[bool] = False
    sides: ClassVar[int] = 2
    validation_episodes: ClassVar[int] = 60
    metadata: KnownOutputs = KnownOutputs()

    # Labels

    def examples(self, learner: Embedder, cohort: Cohort) -> Cohort:
        """The rows that a learner sees of labelled samples."""
        return cohort

    def outputs(self, labels: Labels) -> list[str]:
        """The names of the columns that these labels need."""
        raise NotImplementedError

    def encode(self, labels: Labels, outputs: Outputs) -> Tensor:
        """The labels as floats, `[n, outputs]`."""
        raise NotImplementedError

    def encode_sparse(self, labels: Labels, outputs: Outputs) -> Tensor:
        """The same, as a sparse tensor where nearly all of it would be 0."""
        return self.encode(labels, outputs)

    def strata(self, labels: Labels) -> Rows:
        """A number for each label, shared by rows that should look alike: for classes, the class's."""
        return np.zeros(len(labels), np.intp)

    def case_numbers(self, labels: Labels, rows: Cohort) -> Rows:
        """A number for each example, shared by those that one disease could take out of the usual ranges together."""
        return pd.factorize(np.array(labels))[0]

    def shot_numbers(self, units: Rows) -> Rows:
        """A number for each example, shared by those that count as one shot. `units` number their patients."""
        return np.arange(len(units))

    def output_names(self, labels: Labels, known: Outputs, has_pool: bool) -> list[str]:
        """A predictor's outputs, from its examples and the `known` ones. Refuses those that make no task."""
        return sorted({*self.outputs(labels), *known})

    def superseded(self, same_row: np.ndarray, same_input: np.ndarray) -> np.ndarray:
        """Which earlier examples later ones replace, given those whose row, or whose whole input, came again."""
        return same_row

    def matched(self, cohort: Cohort, known: Outputs, statistics: Tensors, notes: list[str]) -> Cohort:
        """The cohort with its labels coded as the `known` outputs and the earlier `label_statistics` code them."""
        return cohort

    def label_statistics(self, cohort: Cohort, earlier: Tensors) -> Tensors:
        """What a predictor needs of its examples' labels that `examples` leaves out."""
        return {}

    # Training

    @property
    def known(self) -> list[str]:
        """The outputs that `fit` has learned of."""
        return list(self.metadata.known)

    def fit(self, learner: Embedder, cohort: Cohort) -> None:
        """Estimate from the training rows what holds for all tasks."""

    def prior_rows(self, rows: Cohort, fewest_patients: int) -> Cohort | None:
        """Those of the `examples` that the learner's prior is fitted to, if these labels have one."""
        return None

    def support_statistics(self, learner: Embedder, support: Samples) -> Tensors:
        return {}

    def encode_targets(self, learner: Embedder, statistics: Tensors, samples: Samples) -> Samples:
        return samples

    def decode(self, learner: Embedder, statistics: Tensors, inputs: Tensor, scores: Tensor | None) -> Tensor:
        """Logits or numbers, `[n, outputs]`. There are no `scores` if the support set was empty."""
        assert scores is not None
        return scores

    def weights(self, y: Tensor) -> Tensor:
        """Each example's weight, `[n]`, with a mean of 1."""
        return torch.ones(len(y), dtype=y.dtype, device=y.device)

    def least_squares_y(self, y: Tensor) -> Tensor:
        """What a least-squares fit should aim at for its predictions to serve as scores."""
        raise NotImplementedError

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def supervised_loss(self, scores: Tensor, y: Tensor, selection: Tensor) -> Tensor:
        """The loss of scores for all training outputs, where `selection [outputs, all]` marks those that `y` has."""
        return self.loss((scores.unflatten(1, (self.sides, -1)) @ selection.T).flatten(1)[:, : y.shape[1]], y)

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """What validation chooses by, from what `decode` and `encode` give. Higher is better."""
        raise NotImplementedError

    @staticmethod
    def accuracy_text(accuracy: float) -> str:
        """What `accuracy` gave, for a sentence."""
        return f"{accuracy:.1%}"

    def fallback(self, answers: Answering, shots: int, patients: int) -> Fields:
        """The fields of `TrainingResults` that calibrate a predictor whose support set has too few patients.

        `answers(k)` gives the decoded answers and the labels of so many held-out `patients`, after `k <= shots` shots.
        """
        return {}

    def centred(self, scores: Tensor) -> Tensor:
        """The scores, less whatever in them has no bearing on the answer."""
        return scores
