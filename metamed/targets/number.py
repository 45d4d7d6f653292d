"""One number a sample."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.nn.functional import ridge
from metamed.targets.base import Answering, Embedder, Fields, KnownOutputs, Labels, Outputs, Target, Tensors
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.inputs.base import Rows

_PENALTY = 2.0
_WIDEST = 12.0  # In float32 the two sides of a larger number could not be told from 0 and 1.


class Number(Target):
    """The learner predicts the residual that a linear trend and the support set's mean leave, standardised.

    The trend is fitted to the training rows, where the encoder has fixed features. A learner that `regresses` gets
    `y [n, 1]`. Any other gets two soft classes, low and high, whose log odds are the number.
    """

    name = label_type = "number"
    reads_vectors = False  # The trend is one of the plain vectors.
    weight: Tensor  # [d, 1]
    bias: Tensor
    unit: Tensor

    def __init__(self) -> None:
        super().__init__("weight", "bias", "unit")

    def outputs(self, labels: Labels) -> list[str]:
        return ["value"] if len(labels) else []

    def encode(self, labels: Labels, outputs: Outputs = ()) -> Tensor:
        return torch.tensor(np.array(list(labels), np.float32))[:, None]

    def case_numbers(self, labels: Labels, rows: Cohort) -> Rows:
        return pd.factorize(rows.units)[0]

    def fit(self, learner: Embedder, cohort: Cohort) -> None:
        y = rest = learner.to_device(self.encode(cohort.column("label")))
        patients = learner.to_device(torch.from_numpy(pd.factorize(cohort.column("patient"))[0]))
        if learner.encoder.estimates:
            x = learner.embed(cohort, learner.encoder.plain_vectors)
            self.weight = _trend(x, y, patients)
            rest = y - x @ self.weight
        self.bias = _means(rest, patients).mean(dim=0)
        self.metadata = KnownOutputs(["value"])
        within, _ = _variances(rest, patients)
        total = rest.var(correction=0)
        self.unit = _usable((within if within > 1e-6 * total else total).sqrt())

    def support_statistics(self, learner: Embedder, support: Samples) -> Tensors:
        rest = support.y - self._expected(learner, support.inputs) if len(support.y) else support.y
        offset = rest.mean(dim=0) if len(rest) else self.bias
        own = (rest - offset).square().sum().div(max(1, len(rest))).sqrt()
        return {"offset": offset, "unit": torch.maximum(self.unit, own) if self.known else _usable(own)}

    def encode_targets(self, learner: Embedder, statistics: Tensors, samples: Samples) -> Samples:
        y = (samples.y - self._expected(learner, samples.inputs) - statistics["offset"]) / statistics["unit"]
        return replace(
            samples, y=y if learner.regresses else torch.cat([-y, y], dim=1).clamp(-_WIDEST, _WIDEST).sigmoid()
        )

    def decode(self, learner: Embedder, statistics: Tensors, inputs: Tensor, scores: Tensor | None) -> Tensor:
        own = self.bias.new_zeros(len(inputs), 1) if scores is None else _single(scores)
        return self._expected(learner, inputs) + statistics["offset"] + statistics["unit"] * own

    def least_squares_y(self, y: Tensor) -> Tensor:
        return y if y.shape[1] == 1 else y.log()

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Squared for small errors and absolute for large ones, so that gradient steps cannot run away."""
        return (((_single(scores) - _single(self.least_squares_y(y))).square() + 1).sqrt() - 1).mean() / 2

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        return -(answers - y).abs().mean()

    @staticmethod
    def accuracy_text(accuracy: float) -> str:
        return f"a mean error of {-accuracy:.3g}"

    def fallback(self, answers: Answering, shots: int, patients: int) -> Fields:
        def errors(k: int) -> Fields:
            quantiles = np.quantile(torch.sub(*answers(k)).abs()[:, 0].tolist(), np.linspace(0, 1, 101)).tolist()
            return {"shots": k, "quantiles": quantiles, "patients": patients}

        return {"errors": [errors(k) for k in sorted({0, 1, 2, 3, 5, 10, 20, shots}) if k <= shots]}

    def _expected(self, learner: Embedder, inputs: Tensor) -> Tensor | float:
        return learner.encoder.plain_vectors(inputs).detach() @ self.weight if self.weight.numel() else 0.0


def _trend(x: Tensor, y: Tensor, patients: Tensor) -> Tensor:
    """A ridge regression in which each patient has an offset of their own, at random (Fuller and Battese, 1973).

    The more patients differ, the more of each one's mean is taken off, and the less the slopes rest on comparing them.
    """
    within, between = _variances(y, patients)
    rows = patients.bincount()[patients, None]
    taken = 1 - ((within + 1e-12) / (within + rows * between + 1e-12)).sqrt() if rows.max() > 1 else 0
    centred = (each - each.mean(dim=0) for each in (x, y))
    x, y = (each - taken * _means(each, patients)[patients] for each in centred)
    return ridge(x, y, y.new_ones(len(y)), _PENALTY)[0]


def _means(values: Tensor, patients: Tensor) -> Tensor:
    rows = patients.bincount()[:, None]
    return values.new_zeros(len(rows), values.shape[1]).index_add(0, patients, values) / rows


def _variances(y: Tensor, patients: Tensor) -> tuple[Tensor, Tensor]:
    """Within patients, and between them."""
    means = _means(y, patients)
    within = (y - means[patients]).square().sum() / max(1, len(y) - len(means))
    return within, (means.var(correction=0) - within * len(means) / len(y)).clamp(min=0)


def _usable(unit: Tensor) -> Tensor:
    return torch.where(unit > 0, unit, 1)


def _single(scores: Tensor) -> Tensor:
    return scores if scores.shape[1] == 1 else scores[:, 1:] - scores[:, :1]
