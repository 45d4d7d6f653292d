"""Any number of findings a sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from metamed.core.algebra import ridge
from metamed.targets.base import Frame, Labels, Target
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.labels.text import findings_in, multi_hot

if TYPE_CHECKING:
    from metamed.learners.base import Learner

_PENALTY = 8.0


class Findings(Target):
    """Each finding is posed as two classes, so any learner will do: `y` is `[absent, present]`, `[n, 2 * findings]`.

    The two weigh equally. A ridge regression on the training rows knows the training findings, and is averaged with
    the learner by how many cases of the finding each has seen.
    """

    name = "multilabel"
    weight: Tensor  # [d, known]
    bias: Tensor
    cases: Tensor

    def __init__(self) -> None:
        super().__init__("weight", "bias", "cases")

    def outputs(self, labels: Labels) -> list[str]:
        return sorted({finding for label in set(labels) for finding in findings_in(label)})

    def encode(self, labels: Labels, outputs: Sequence[str]) -> Tensor:
        return torch.from_numpy(multi_hot(labels, outputs))

    def fit(self, learner: "Learner", cohort: Cohort) -> None:
        labels = cohort.column("label")
        # What is known of one patient alone would be that patient's record.
        patients = cohort.column("patient").groupby(labels).unique()
        seen = pd.DataFrame({"finding": patients.index.map(findings_in), "patient": patients.to_numpy()})
        counts = seen.explode("finding").explode("patient").groupby("finding").patient.nunique()
        known = sorted(counts.index[counts > 1])
        x, y = learner.embed(cohort), learner.to_device(self.encode(labels, known))

        def fitted(rows: Tensor) -> tuple[Tensor, Tensor]:
            return ridge(x[rows], contrast(self.least_squares_y(_two_sided(y[rows]))), self.weights(y[rows]), _PENALTY)

        held, folds = (
            torch.zeros_like(y),
            learner.to_device(torch.from_numpy(pd.factorize(cohort.column("patient"))[0] % 3)),
        )
        for fold in folds.unique() if known else ():
            weight, bias = fitted(folds != fold)
            held[folds == fold] = x[folds == fold] @ weight + bias
        (weight, bias), (middle, spread) = fitted(folds >= 0), borders(held, y)
        self.weight, self.bias = weight / spread, (bias - middle) / spread
        self.cases, self.facts = y.sum(dim=0), {"known": known}

    def support_statistics(self, learner: "Learner", support: Samples) -> Frame:
        """Each finding's place among the known ones, and the share that training has in its answer."""
        places = torch.from_numpy(pd.Index(self.known).get_indexer(list(support.classes))).to(support.y.device)
        before = torch.cat([self.cases, self.cases.new_zeros(1)])[places]
        return {"known": places, "share": before / (before + support.y.sum(dim=0)).clamp(min=1e-6)}

    def pose(self, learner: "Learner", frame: Frame, samples: Samples) -> Samples:
        return replace(samples, y=_two_sided(samples.y))

    def decode(self, learner: "Learner", frame: Frame, inputs: Tensor, scores: Tensor | None) -> Tensor:
        share = frame["share"]
        own = share.new_zeros(len(inputs), len(share)) if scores is None else contrast(scores)
        if not share.any():
            return own
        return torch.lerp(own, torch.addmm(self.bias, learner.encoder(inputs), self.weight)[:, frame["known"]], share)

    def link(self, logits: Tensor, shares: Tensor) -> Tensor:
        return (logits + shares.logit()).sigmoid()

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
    """From held-out scores: for each finding, the midpoint between its two sides, and their spread. A finding that
    lacks a side gets 0 and 1.
    """
    usable, counts = y.any(dim=0) & ~y.all(dim=0), y.sum(dim=0)
    cases, others = ((side * scores).sum(dim=0) / side.sum(dim=0).clamp(min=1) for side in (y, 1 - y))
    spread = (scores.square().mean(dim=0) - scores.mean(dim=0).square()).clamp(min=1e-12).sqrt()
    # The mean of a few cases says little, so it is drawn towards the others'.
    middle = others + (cases - others).clamp(min=0) * counts / (counts + 1) / 2
    return middle.where(usable, 0), spread.where(usable, 1)


def contrast(scores: Tensor) -> Tensor:
    """The second half of the columns less the first."""
    first, second = scores.chunk(2, dim=1)
    return second - first


def _two_sided(y: Tensor) -> Tensor:
    """Softened a little, so that a learner never sees an empty class."""
    return torch.cat([1 - y, y], dim=1) * 0.9998 + 0.0001
