"""The tuned last blocks of format 2, which ran on cached outputs of the rest of the network."""

import copy
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.layout import Part
from metamed.backbones.libraries import as_map
from metamed.backbones.recipes import Recipe, Stages
from metamed.core.modules import evaluating
from metamed.encoders.pictures.extractors import POOLS
from metamed.nn.tuning import add_low_rank, last_blocks
from metamed.nn.whitening import Whitening


class Cut(NamedTuple):
    """Reads a network's `stages`, and after them what enters the block called `block`."""

    stages: Stages
    block: str

    def __call__(self, network: Any, pictures: Tensor) -> list[Tensor]:
        entering = []
        thread = get_ident()

        def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            if get_ident() == thread:  # Other threads run the same network.
                entering.append(inputs[0].clone())

        with network.get_submodule(self.block).register_forward_pre_hook(note):
            return [*self.stages(network, pictures), entering[0]]


class Entering(NamedTuple):
    """The readout of what `Cut` adds, which counts as the stage after the last."""

    stages: tuple[int]
    shape: tuple[int, ...]
    block: str

    def part(self, shapes: object) -> Part:
        return Part(self.shape, torch.float16, self.block)

    def __call__(self, maps: Any) -> Tensor:
        return maps[self.stages[0]]


class Tail(nn.Module):
    """Copies of the last blocks, from what enters them to one whitened vector a picture.

    Args:
        lora: Train a change of low rank to each weight (Hu et al., 2022), and not the weights themselves.
    """

    def __init__(self, network: nn.Module, recipe: Recipe, lora: bool, shrinkage: float) -> None:
        super().__init__()
        names = last_blocks(network)
        self.width = recipe.shapes[-1][0]
        self.blocks = nn.ModuleList(copy.deepcopy(network.get_submodule(name)) for name in names)
        with evaluating(network), evaluating(self):
            entering = Cut(recipe.stages(), names[0])(network, recipe.probe().to(next(network.parameters())))[-1]
            width = self.pooled(entering).shape[1]
        self.readout = Entering((len(recipe.shapes),), tuple(entering.shape[1:]), names[0])
        self.whitening = Whitening([width // 3] * 3, shrinkage)  # For the mean, the centre and the deviation.
        self.blocks.requires_grad_(not lora)
        if lora:
            add_low_rank(self.blocks)

    def pooled(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = found[0] if isinstance(found := block(x), tuple) else found
        maps = as_map(x).movedim(1, -1) if x.ndim == 3 or x.shape[-1] != self.width else x  # Swin has the width last.
        maps = functional.layer_norm(maps, maps.shape[-1:]).movedim(-1, 1)
        spread = (maps.var(dim=(2, 3), correction=0) + 1e-8).sqrt()  # With a gradient where nothing varies.
        return torch.cat([POOLS["mean"](maps), POOLS["centre"](maps), spread], dim=1)

    def fit(self, entering: Tensor, labels: Tensor) -> None:
        with evaluating(self):
            self.whitening.fit(torch.cat([self.pooled(each) for each in entering.split(16)]), labels)

    def forward(self, entering: Tensor) -> Tensor:
        return self.whitening(self.pooled(entering))
