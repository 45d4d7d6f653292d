"""Training a part of a network: its last blocks, or changes of low rank to its weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


def add_low_rank(network: nn.Module, rank: int = 8) -> None:
    """Give each linear and convolutional layer a trainable change of this rank (LoRA; Hu et al., 2022)."""
    for layer in [each for each in network.modules() if isinstance(each, nn.Linear | nn.Conv2d)]:
        parametrize.register_parametrization(layer, "weight", _LowRank(layer.weight, rank))


class _LowRank(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs).to(weight) / math.sqrt(inputs))
        self.up = nn.Parameter(weight.new_zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view(weight.shape)


def last_blocks(network: nn.Module) -> list[str]:
    """The names of the last quarter of the list of layers that has the most weights."""

    def size(module: nn.Module) -> int:
        return sum(each.numel() for each in module.parameters())

    lists = {name: each for name, each in network.named_modules() if isinstance(each, nn.ModuleList | nn.Sequential)}
    name = max(lists, key=lambda name: size(lists[name]), default=None)
    blocks = [own for own, each in lists[name].named_children() if size(each)] if name is not None else []
    return [f"{name}.{own}".lstrip(".") for own in blocks[len(blocks) * 3 // 4 :]]
