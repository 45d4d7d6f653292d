import copy

import torch
from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
from torch import Tensor, nn

from metamed.encoders.pictures.base import PictureEncoder
from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step

MOMENTUM = 0.95


class BYOL(Objective):
    """From one view, predict what a slowly following copy of the network makes of the other (Grill et al., 2020).

    Departure: the momentum is constant, and lower than the paper's, since runs here are far shorter.
    """

    def __init__(self, network: PictureEncoder, sample: Tensor) -> None:
        super().__init__(network, sample)
        self.head = BYOLProjectionHead(self.width, HIDDEN, PROJECTED)
        self.predictor = BYOLPredictionHead(PROJECTED, HIDDEN, PROJECTED)
        self.distance = NegativeCosineSimilarity()
        self.follower = copy.deepcopy(nn.Sequential(network, self.head))
        # As buffers, its weights get no gradients and go into checkpoints.
        for part in self.follower.modules():
            for name, weight in list(part.named_parameters(recurse=False)):
                delattr(part, name)
                part.register_buffer(name, weight.detach())

    def forward(self, step: Step) -> Tensor:
        targets = self.follower(step.views).roll(len(step.views) // 2, dims=0)
        return 2 + 2 * self.distance(self.predictor(self.head(step.vectors)), targets)

    @torch.no_grad()
    def after_step(self, network: PictureEncoder) -> None:
        for name, weight in nn.Sequential(network, self.head).named_parameters():
            self.follower.get_buffer(name).lerp_(weight, 1 - MOMENTUM)
