"""The prior: what training alone knows of the training classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from metamed.nn.fitted import Fitted
from metamed.nn.functional import class_means, ridge
from tasksets.cohort import Cohort

PENALTY = 2.0


class Prior(Fitted):
    """A class-balanced ridge regression onto the training classes, and each class's mean. It holds no rows.

    `facts["spread"]` is the mean squared distance of a row from its class's mean.
    """

    weight: Tensor  # [d, classes]
    bias: Tensor
    means: Tensor  # [classes, d]

    def __init__(self) -> None:
        super().__init__("weight", "bias", "means")

    @property
    def classes(self) -> list[str]:
        return self.facts.get("classes", [])

    @property
    def named(self) -> bool:
        """False if the classes are an array's integers."""
        return self.facts.get("named", True)

    def fit(self, features: Tensor, y: Tensor, weights: Tensor, classes: Sequence[str], named: bool) -> None:
        """The features may be much of the memory, so they are overwritten."""
        self.means = class_means(features, y)
        spread = (weights @ features.norm(dim=1).square() / len(y) - self.means.square().sum(dim=1).mean()).item()
        used = features.any(dim=0)  # Of an ontology's terms, most never occur.
        x = features if used.all() else features[:, used]
        coefficients, self.bias = ridge(x, y, weights, PENALTY, overwrite=True)
        self.weight = features.new_zeros(features.shape[1], len(classes)).index_put((used,), coefficients)
        self.facts = {"classes": list(classes), "named": named, "spread": max(spread, 1e-8)}

    def note_patients(self, cohort: Cohort) -> None:
        """Record whether any of the cohort's classes has a single patient, which makes a model file private."""
        fewest = cohort.column("patient").groupby(cohort.column("label")).nunique().min()
        self.facts = self.facts | {"fewest_patients": min(2, int(fewest))}

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)
