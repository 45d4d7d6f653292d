from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor, nn

from metamed.encoders.pictures.base import PictureEncoder
from metamed.pretraining.batches import Pictures
from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step


class Captions(Objective):
    """A picture and its text, such as its report, must find each other in the batch (ConVIRT; Zhang et al., 2022).

    Departures: the sentence encoder is frozen, and the batch's other pictures and texts are all negatives of both.
    """

    def __init__(self, network: PictureEncoder, pictures: Pictures) -> None:
        super().__init__(network, pictures)
        self.head = SimCLRProjectionHead(self.width, HIDDEN, PROJECTED)
        self.text_head = nn.Linear(pictures.captions.shape[1], PROJECTED, bias=False)
        self.contrast = NTXentLoss(temperature=0.2)

    def forward(self, step: Step) -> Tensor:
        return self.contrast(self.head(step.network(step.batch.view())), self.text_head(step.batch.captions))
