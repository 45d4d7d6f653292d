from torch import Tensor, nn

from metamed.pretraining.objectives.base import PROJECTED, Step
from metamed.pretraining.objectives.simclr import SimCLR


class Captions(SimCLR):
    """A picture and its text, such as its report, must find each other in the batch (ConVIRT; Zhang et al., 2022).

    Departures: the sentence encoder is frozen, and the batch's other pictures and texts are all negatives of both.
    """

    def build(self) -> None:
        super().build()
        self.text_head = nn.Linear(self.pictures.captions.shape[1], PROJECTED, bias=False)

    def forward(self, step: Step) -> Tensor:
        views, captions = step.batch.view(), self.pictures.captions[step.batch.rows]
        return self.contrast(self.head(step.network(views)), self.text_head(captions.to(views.device)))
