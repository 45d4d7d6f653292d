import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.pretraining.objectives.base import Objective, Step

_GRID = 3


class Jigsaw(Objective):
    """Tell in which of some fixed orders a picture's nine tiles were shuffled (Noroozi and Favaro, 2016).

    Departure: the shuffled tiles are put together as one picture (Carlucci et al., 2019), so any network will do.
    """

    orders: Tensor  # [orders, tiles]

    def build(self) -> None:
        self.register_buffer("orders", unlike_orders(30))
        self.head = nn.Linear(self.width, len(self.orders))

    def forward(self, step: Step) -> Tensor:
        answers = (step.batch.uniform() * len(self.orders)).long()
        puzzles = shuffled(step.batch.view(), self.orders[answers])
        return functional.cross_entropy(self.head(step.network(puzzles)), answers)


def unlike_orders(count: int) -> Tensor:
    """The true order, and then each time the one of many random ones that differs most from the nearest so far."""
    candidates, chosen = torch.rand(2000, _GRID**2).argsort(dim=1), torch.arange(_GRID**2)[None]
    while len(chosen) < count:
        differences = (candidates[:, None] != chosen).sum(dim=2).amin(dim=1)
        chosen = torch.cat([chosen, candidates[differences.argmax(), None]])
    return chosen


def shuffled(pictures: Tensor, orders: Tensor) -> Tensor:
    """`[n, channels, size, size]` with tile `orders[:, k]` in place `k`, row by row. Pixels left over become 0."""
    size, side = pictures.shape[-1], pictures.shape[-1] // _GRID
    tiles = functional.unfold(pictures, side, stride=side)
    return functional.fold(tiles.take_along_dim(orders[:, None], dim=2), size, side, stride=side)
