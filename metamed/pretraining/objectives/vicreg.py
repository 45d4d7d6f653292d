from lightly.loss import VICRegLoss
from lightly.models.modules.heads import VICRegProjectionHead
from torch import Tensor

from metamed.pretraining.objectives.base import HIDDEN, Objective, Step


class VICReg(Objective):
    """Two views of a picture must agree, in coordinates that each vary and are uncorrelated (Bardes et al., 2022).

    Departure: the paper's weights are divided by 10, which brings the loss to the other objectives' size.
    """

    def build(self) -> None:
        self.head = VICRegProjectionHead(self.width, HIDDEN, HIDDEN, num_layers=2)
        self.terms = VICRegLoss(lambda_param=2.5, mu_param=2.5, nu_param=0.1)

    def forward(self, step: Step) -> Tensor:
        return self.terms(*self.head(step.vectors).chunk(2))
