"""Any number of findings a sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from metamed.algebra import ridge
from metamed.targets.base import Frame, Labels, Target
from tasksets.cohort import Cohort
from tasksets.episode import Samples
from tasksets.labels import findings_in, multi_hot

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
        y = learner.placed(self.encode(labels, known))
        aims = contrast(self.aims(_two_sided(y)))
        self.weight, self.bias = ridge(learner.embed(cohort), aims, self.weights(y), _PENALTY)
        self.cases, self.facts = y.sum(dim=0), {"known": known}

    def frame(self, learner: "Learner", support: Samples) -> Frame:
        places = pd.Index(self.known).get_indexer(list(support.classes))
        return {"known": torch.from_numpy(places).to(support.y.device), "cases": support.y.sum(dim=0)}

    def pose(self, learner: "Learner", frame: Frame, samples: Samples) -> Samples:
        return replace(samples, y=_two_sided(samples.y))

    def read(self, learner: "Learner", frame: Frame, inputs: Tensor, scores: Tensor | None) -> Tensor:
        places, cases = frame["known"], frame["cases"]
        own = cases.new_zeros(len(inputs), len(cases)) if scores is None else contrast(scores)
        if not (places >= 0).any():
            return own
        before = self.cases[places] * (places >= 0)
        known = torch.addmm(self.bias, learner.encoder(inputs), self.weight)[:, places]
        return torch.lerp(own, known, before / (before + cases).clamp(min=1e-6))

    def link(self, logits: Tensor, shares: Tensor) -> Tensor:
        return (logits + shares.logit()).sigmoid()

    def aims(self, y: Tensor) -> Tensor:
        """Fisher's coding, with which a regression's zero lies between the two sides."""
        return y / y.mean(dim=0)

    def loss(self, scores: Tensor, y: Tensor) -> Tensor:
        logs = scores.unflatten(1, (2, -1)).log_softmax(dim=1).flatten(1)
        return -_balanced_mean(logs, y)

    def accuracy(self, scores: Tensor, y: Tensor) -> Tensor:
        """The mean of sensitivity and specificity."""
        present = contrast(scores) > 0
        return _balanced_mean(torch.cat([~present, present], dim=1).to(y), y)


def contrast(scores: Tensor) -> Tensor:
    """The second half of the columns less the first."""
    first, second = scores.chunk(2, dim=1)
    return second - first


def _two_sided(y: Tensor) -> Tensor:
    """Softened a little, so that a learner never sees an empty class."""
    return torch.cat([1 - y, y], dim=1) * 0.9998 + 0.0001


def _balanced_mean(values: Tensor, y: Tensor) -> Tensor:
    """Over the examples of each side that has any, and then over those sides."""
    counts = (y > 0.5).sum(dim=0)
    return (((y > 0.5) * values).sum(dim=0) / counts.clamp(min=1)).sum() / (counts > 0).sum()
