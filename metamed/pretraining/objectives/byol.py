from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
from torch import Tensor

from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Followed, Step


class BYOL(Followed):
    """From one view, predict what a slowly following copy of the network makes of the other (Grill et al., 2020)."""

    def build(self) -> None:
        self.head = BYOLProjectionHead(self.width, HIDDEN, PROJECTED)
        self.predictor = BYOLPredictionHead(PROJECTED, HIDDEN, PROJECTED)
        self.distance = NegativeCosineSimilarity()

    def forward(self, step: Step) -> Tensor:
        return 2 + 2 * self.distance(self.predictor(self.head(step.vectors)), self.others(step))
