from lightly.loss import NTXentLoss
from lightly.models.modules import MoCoProjectionHead
from torch import Tensor

from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Followed, Step

_QUEUE = 512


class MoCo(Followed):
    """A view must find its other among earlier steps' views, as a following copy saw them (He et al., 2020).

    Departures: both views serve as queries; the queue is short, and no longer than the cohort; and the batch norms are
    not shuffled.
    """

    def build(self) -> None:
        self.head = MoCoProjectionHead(self.width, HIDDEN, PROJECTED)
        self.contrast = NTXentLoss(temperature=0.2, memory_bank_size=(min(_QUEUE, len(self.pictures)), PROJECTED))

    def forward(self, step: Step) -> Tensor:
        return self.contrast(self.head(step.vectors), self.others(step))
