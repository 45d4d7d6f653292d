"""Any number of findings a sample."""

from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.nn.functional import ridge
from metamed.targets.base import Embedder, KnownOutputs, Labels, Outputs, Target, Tensors
from metamed.targets.calibration import ROUNDING
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.episode import Samples
from tasksets.labels.findings import findings_in, multi_hot

_PENALTY = 8.0


class Findings(Target):
    """Each finding is encoded as two classes, so any learner will do: `y` is `[absent, present]`, `[n, 2 * findings]`.

    The two weigh equally. A ridge regression on the training rows knows the training findings, and is averaged with
    the learner by how many cases of the finding each has seen.
    """

    name = label_type = "multilabel"
    weight: Tensor  # [d, known]
    bias: Tensor
    cases: Tensor

    def __init__(self) -> None:
        super().__init__("weight", "bias", "cases")

    def outputs(self, labels: Labels) -> list[str]:
        return sorted({finding for label in set(labels) for finding in findings_in(label)})

    def encode(self, labels: Labels, outputs: Outputs) -> Tensor:
        return torch.from_numpy(multi_hot(labels, outputs))

    def output_names(self, labels: Labels, known: Outputs, has_pool: bool) -> list[str]:
        findings = super().output_names(labels, known, has_pool)
        everywhere = set.intersection(*(set(findings_in(label)) for label in labels)) - set(known) if labels else ()
        if everywhere or not findings:
            cause = f"Every example has {listed(sorted(everywhere))}" if everywhere else "No example has a finding"
            raise InputError(f"{cause}. Each finding needs examples with it, and examples without.")
        return findings

    def fit(self, learner: Embedder, cohort: Cohort) -> None:
        labels = cohort.column("label")
        patients = pd.factorize(cohort.column("patient"))[0]
        has = pd.DataFrame(multi_hot(labels, findings := self.outputs(labels)), columns=findings)
        # What is known of one patient alone would be that patient's record.
        known = has.columns[has.groupby(patients).max().sum() > 1].tolist()
        x = learner.embed(cohort)
        y = learner.to_device(self.encode(labels, known))

        def fitted(rows: Tensor) -> tuple[Tensor, Tensor]:
            return ridge(x[rows], contrast(self.least_squares_y(_two_sided(y[rows]))), self.weights(y[rows]), _PENALTY)

        held = torch.zeros_like(y)
        folds = learner.to_device(torch.from_numpy(patients % 3))
        for fold in folds.unique() if known else ():
            rows = folds == fold
            weight, bias = fitted(~rows)
            held[rows] = x[rows] @ weight + bias
        weight, bias = fitted(folds >= 0)
        middle, deviation = borders(held, y)
        self.weight = weight / deviation
        self.bias = (bias - middle) / deviation
        self.cases = y.sum(dim=0)
        self.metadata = KnownOutputs(known)

    def support_statistics(self, learner: Embedder, support: Samples) -> Tensors:
        """Each finding's index among the known ones, and the weight that training has in its answer."""
        indices = torch.from_numpy(pd.Index(self.known).get_indexer(list(support.classes))).to(support.y.device)
        before = functional.pad(self.cases, (0, 1))[indices]
        return {"known": indices, "share": before / (before + support.y.sum(dim=0)).clamp(min=1e-6)}

    def encode_targets(self, learner: Embedder, statistics: Tensors, samples: Samples) -> Samples:
        return replace(samples, y=_two_sided(samples.y))

    def decode(self, learner: Embedder, statistics: Tensors, inputs: Tensor, scores: Tensor | None) -> Tensor:
        share = statistics["share"]
        own = share.new_zeros(len(inputs), len(share)) if scores is None else contrast(scores)
        if not share.any():
            return own
        from_training = learner.encoder(inputs) @ self.weight + self.bias
        return own.lerp(from_training[:, statistics["known"]], share)

    def least_squares_y(self, y: Tensor) -> Tensor:
        """Fisher's coding, with which least squares finds his discriminant."""
        return y / y.mean(dim=0)

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        logs = scores.unflatten(1, (2, -1)).log_softmax(dim=1).flatten(1)
        sides = y > 0.5
        counts = sides.sum(dim=0)
        return -((sides * logs).sum(dim=0) / counts.clamp(min=1)).sum() / (counts > 0).sum()

    def accuracy(self, answers: Tensor, y: Tensor) -> Tensor:
        """The mean AUROC of the findings that have both sides."""
        pairs = y[:, None] * (1 - y)[None]
        ordered = ((answers[:, None] - answers[None]).sign() + 1) / 2
        areas = (pairs * ordered).sum(dim=(0, 1)) / pairs.sum(dim=(0, 1))
        return areas.nanmean().nan_to_num(0.5)


def borders(scores: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For each finding, the midpoint between the held-out scores of its two sides, and their standard deviation.

    A finding that lacks a side, or whose scores are all tied, gets 0 and 1.
    """
    usable = y.any(dim=0) & ~y.all(dim=0)
    counts = y.sum(dim=0)
    cases, others = ((side * scores).sum(dim=0) / side.sum(dim=0).clamp(min=1) for side in (y, 1 - y))
    deviation = scores.std(dim=0, correction=0)
    usable &= deviation > ROUNDING * scores.abs().amax(dim=0).clamp(min=1)
    # The mean of a few cases says little, so it is drawn towards the others'.
    middle = others + (cases - others).clamp(min=0) * counts / (counts + 1) / 2
    return middle.where(usable, 0), deviation.where(usable, 1)


def contrast(scores: Tensor) -> Tensor:
    """The second half of the columns less the first."""
    first, second = scores.chunk(2, dim=1)
    return second - first


def _two_sided(y: Tensor) -> Tensor:
    """Softened a little, so that a learner never sees an empty class."""
    return torch.cat([1 - y, y], dim=1) * 0.9998 + 0.0001
