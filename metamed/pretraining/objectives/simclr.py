import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.nn.functional import cosines
from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step

_TEMPERATURE = 0.2


class SimCLR(Objective):
    """Two views of a picture must find each other among the batch's other views (Chen et al., 2020)."""

    def build(self) -> None:
        # Written out, so that tuning needs no further library.
        hidden = nn.Linear(self.width, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), nn.ReLU()
        self.head = nn.Sequential(*hidden, nn.Linear(HIDDEN, PROJECTED, bias=False), nn.BatchNorm1d(PROJECTED))

    def contrast(self, first: Tensor, second: Tensor) -> Tensor:
        """The NT-Xent loss of two views' projections, `[n, d]` each."""
        both = torch.cat([first, second])
        logits = (cosines(both, both) / _TEMPERATURE).fill_diagonal_(-torch.inf)
        return functional.cross_entropy(logits, torch.arange(len(both), device=both.device).roll(len(first)))

    def forward(self, step: Step) -> Tensor:
        return self.contrast(*self.head(step.vectors).chunk(2))


class PatientSimCLR(SimCLR):
    """SimCLR whose second view is of another picture of the patient, where there is one (Azizi et al., 2021)."""

    def forward(self, step: Step) -> Tensor:
        batch, pictures = step.batch, self.pictures
        own, partners = batch.view(), pictures.load(pictures.partners(batch.rows, batch.rng), batch.rng)
        views = torch.cat([own, batch.distorted(partners)])
        return self.contrast(*self.head(step.network(views)).chunk(2))
