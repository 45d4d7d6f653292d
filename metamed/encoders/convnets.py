"""The two networks of the few-shot papers, trained from random weights."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.encoders.pictures import PictureEncoder, first_frames
from metamed.registry import register
from tasksets.cohort import Cohort


class _FromScratch(PictureEncoder):
    blocks: nn.Sequential

    @classmethod
    def for_cohort(cls, cohort: Cohort, **settings: Any) -> Self:
        if cohort.kind not in cls.kinds:
            return cls(**settings)
        return cls(channels=first_frames(cohort).shape[-1], **settings)

    def setup(self, cohort: Cohort) -> None:
        super().setup(cohort)
        self.size = self.settings["size"] = max(self.size or 0, 16)  # Four poolings must leave a pixel.


@register("conv4")
class Conv4(_FromScratch):
    """Four blocks of convolution, batch norm, ReLU and pooling, flattened (Vinyals et al., 2016).

    The convolutions have no bias, which the batch norm would remove. Pooling comes before the ReLU, which gives the
    same values at a quarter of the cost.
    """

    def __init__(self, channels: int = 3, width: int = 64, size: int | None = None, window: str | None = None) -> None:
        super().__init__(channels, size, window)
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(*_convolution(before, after, 3), nn.MaxPool2d(2), nn.ReLU())
                for before, after in pairwise([channels, width, width, width, width])
            )
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.blocks(_laid_out(inputs)).flatten(1)


@register("resnet12")
class ResNet12(_FromScratch):
    """Four residual blocks of three convolutions, averaged over the picture (Oreshkin et al., 2018)."""

    inner_lr = 0.01

    def __init__(
        self,
        channels: int = 3,
        widths: tuple[int, ...] = (64, 128, 256, 512),
        size: int | None = None,
        window: str | None = None,
    ) -> None:
        super().__init__(channels, size, window)
        self.blocks = nn.Sequential(*(_Residual(*pair) for pair in pairwise([channels, *widths])))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.blocks(_laid_out(inputs)).mean(dim=(2, 3))


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.shortcut = nn.Sequential(*_convolution(before, after, 1))
        self.body = nn.Sequential(
            *_convolution(before, after, 3),
            nn.LeakyReLU(0.1),
            *_convolution(after, after, 3),
            nn.LeakyReLU(0.1),
            *_convolution(after, after, 3),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.leaky_relu(functional.max_pool2d(self.body(inputs) + self.shortcut(inputs), 2), 0.1)


def _convolution(before: int, after: int, kernel: int) -> Iterator[nn.Module]:
    yield nn.Conv2d(before, after, kernel, padding="same", bias=False)
    yield nn.BatchNorm2d(after)


def _laid_out(pictures: Tensor) -> Tensor:
    """Channels last in memory, in which pooling and normalising are much quicker on a CPU."""
    return torch.empty_like(pictures, memory_format=torch.channels_last).copy_(pictures)
