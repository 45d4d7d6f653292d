"""The prior: what training alone knows of the training classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from metamed.nn.fitted import Fitted
from metamed.nn.functional import class_means, ridge
from tasksets.cohort import Cohort

PENALTY = 2.0


@dataclass(frozen=True)
class PriorMetadata:
    """What a prior knows beside its tensors.

    Attributes:
        named: False if the classes are an array's integers. None until training has shown it any classes.
        variance: The mean squared distance of a row from its class's mean.
        fewest_patients: 1 if a class has a single patient, which makes a model file private.
    """

    classes: Sequence[str] = ()
    named: bool | None = None
    variance: float = 1.0
    fewest_patients: int = 2


class Prior(Fitted):
    """A class-balanced ridge regression onto the training classes, and each class's mean. It holds no rows."""

    metadata: PriorMetadata = PriorMetadata()
    weight: Tensor  # [d, classes]
    bias: Tensor
    means: Tensor  # [classes, d]

    def __init__(self) -> None:
        super().__init__("weight", "bias", "means")

    @property
    def classes(self) -> list[str]:
        return list(self.metadata.classes)

    @property
    def named(self) -> bool:
        """Whether its classes can be matched by name."""
        return self.metadata.named is not False

    def fit(self, features: Tensor, y: Tensor, weights: Tensor, cohort: Cohort) -> None:
        """Fit it to the cohort's features and labels. The features may fill the memory, so they are overwritten."""
        self.means = class_means(features, y)
        variance = (weights @ features.norm(dim=1).square() / len(y) - self.means.square().sum(dim=1).mean()).item()
        used = features.any(dim=0)  # Of an ontology's terms, most never occur.
        x = features if used.all() else features[:, used]
        coefficients, self.bias = ridge(x, y, weights, PENALTY, overwrite=True)
        self.weight = features.new_zeros(self.means.T.shape).index_put((used,), coefficients)
        self.describe(cohort, classes=list(cohort.classes), variance=max(variance, 1e-8))

    def describe(self, cohort: Cohort, **estimates: Any) -> None:
        """Set the metadata, from the rows of the training classes and any `estimates`."""
        fewest = cohort.column("patient").groupby(cohort.column("label")).nunique().min()
        self.metadata = PriorMetadata(
            named=cohort.reading.named_labels, fewest_patients=min(2, int(fewest)), **estimates
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)
