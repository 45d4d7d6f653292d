from lightly.loss import BarlowTwinsLoss
from lightly.models.modules import BarlowTwinsProjectionHead
from torch import Tensor

from metamed.pretraining.objectives.base import HIDDEN, PROJECTED, Objective, Step


class BarlowTwins(Objective):
    """The correlations between two views' coordinates must be those of an identity matrix (Zbontar et al., 2021).

    Departures: the entries off the diagonal weigh more, as there are far fewer; and the loss is divided by 32, which
    brings it to the other objectives' size.
    """

    def build(self) -> None:
        self.head = BarlowTwinsProjectionHead(self.width, HIDDEN, PROJECTED)
        self.terms = BarlowTwinsLoss(lambda_param=0.05)

    def forward(self, step: Step) -> Tensor:
        return self.terms(*self.head(step.vectors).chunk(2)) / 32
