import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.pretraining.objectives.base import Objective, Step
from tasksets.common.distortions import DRAWS, distorted


class Rotation(Objective):
    """Tell by how many quarter turns a picture was turned (Gidaris et al., 2018). It needs pictures with an up."""

    def build(self) -> None:
        self.head = nn.Linear(self.width, 4)

    def forward(self, step: Step) -> Tensor:
        batch = step.batch
        unturned = batch.recipe._replace(mirror=False, degrees=min(batch.recipe.degrees, 20))
        upright = distorted(batch.pictures, unturned, batch.uniform(DRAWS))
        # The batch is in random order, so each quarter of it can take one of the turns.
        quarters = upright.tensor_split(4)
        turned = torch.cat([each.rot90(turns, dims=(2, 3)) for turns, each in enumerate(quarters)])
        answers = torch.tensor([turns for turns, each in enumerate(quarters) for _ in each], device=turned.device)
        return functional.cross_entropy(self.head(step.network(turned)), answers)
