import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor

from metamed.encoders.pictures.base import PictureEncoder
from metamed.pretraining.batches import Pictures
from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step


class SimCLR(Objective):
    """Two views of a picture must find each other among the batch's other views (Chen et al., 2020)."""

    def __init__(self, network: PictureEncoder, pictures: Pictures) -> None:
        super().__init__(network, pictures)
        self.head = SimCLRProjectionHead(self.width, HIDDEN, PROJECTED)
        self.contrast = NTXentLoss(temperature=0.2)

    def forward(self, step: Step) -> Tensor:
        return self.contrast(*self.head(step.vectors).chunk(2))


class PatientSimCLR(SimCLR):
    """SimCLR whose second view is of another picture of the patient, where there is one (Azizi et al., 2021)."""

    def forward(self, step: Step) -> Tensor:
        views = torch.cat([step.batch.view(), step.batch.partner_view()])
        return self.contrast(*self.head(step.network(views)).chunk(2))
