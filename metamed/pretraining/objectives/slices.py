"""Objectives for volumes, and for the frames of a film."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step
from metamed.pretraining.objectives.simclr import SimCLR


class SliceSimCLR(SimCLR):
    """SimCLR whose two views are of two slices of a volume, from one part of it (after Chaitanya et al., 2020)."""

    fewest_slices = 2

    def forward(self, step: Step) -> Tensor:
        views, _ = step.batch.slice_views(2, reach=0.25)
        return self.contrast(*self.head(step.network(views)).chunk(2))


class SliceOrder(Objective):
    """Tell which of three slices lies between the others (after Misra et al., 2016; Zhang et al., 2017).

    A slice's score is the squared distance between the other two, so the answer is the same from either end.
    """

    fewest_slices = 3

    def build(self) -> None:
        self.head = nn.Sequential(nn.Linear(self.width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PROJECTED))

    def forward(self, step: Step) -> Tensor:
        views, distinct = step.batch.slice_views(3)
        first, middle, last = self.head(step.network(views)).chunk(3)
        scores = torch.stack([first - last, middle - last, first - middle], dim=1).square().mean(dim=2)
        return -functional.log_softmax(scores, dim=1)[distinct, 0].sum() / distinct.sum().clamp(min=1)
