import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.encoders.pictures.base import PictureEncoder
from metamed.pretraining.batches import Pictures
from metamed.pretraining.objectives.base import Objective, Step


class Rotation(Objective):
    """Tell by how many quarter turns a picture was turned (Gidaris et al., 2018). It needs pictures with an up."""

    def __init__(self, network: PictureEncoder, pictures: Pictures) -> None:
        super().__init__(network, pictures)
        self.head = nn.Linear(self.width, 4)

    def forward(self, step: Step) -> Tensor:
        recipe = step.batch.recipe
        upright = step.batch.view(recipe._replace(mirror=False, degrees=min(recipe.degrees, 20)))
        # The batch is in random order, so each quarter of it can take one of the turns.
        quarters = upright.tensor_split(4)
        turned = torch.cat([each.rot90(turns, dims=(2, 3)) for turns, each in enumerate(quarters)])
        answers = torch.tensor([turns for turns, each in enumerate(quarters) for _ in each], device=turned.device)
        return functional.cross_entropy(self.head(step.network(turned)), answers)
