"""The two networks of the few-shot papers, trained from random weights."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.modules import RandomlyInitialised
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder, first_frames
from metamed.nn.inner import stackable
from metamed.nn.inner.norms import SupportNorm, moments_of, normalised
from tasksets.cohort import Cohort

stackable(RandomlyInitialised)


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

    def tokens(self, inputs: Tensor) -> Tensor:
        """The last feature map of pictures `[n, channels, h, w]`, as `[n, positions, d]`."""
        return self.blocks(_laid_out(inputs)).flatten(2).mT


@register("conv4")
@stackable
class Conv4(_FromScratch):
    """Four blocks of convolution, batch norm, ReLU and pooling, flattened (Vinyals et al., 2016).

    The convolutions have no bias, which the batch norm would remove. Pooling comes before the ReLU, which gives the
    same values at a quarter of the cost.
    """

    def __init__(self, channels: int = 3, width: int = 64, size: int | None = None, window: str | None = None) -> None:
        super().__init__(channels, size, window)
        self.blocks = RandomlyInitialised(
            *(
                _ConvBlock(*_convolution(before, after, 3, _Norm), nn.MaxPool2d(2), nn.ReLU())
                for before, after in pairwise([channels, width, width, width, width])
            )
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.blocks(_laid_out(inputs)).flatten(1)


@stackable
class _Norm(nn.BatchNorm2d):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def moments_for(self, measure: Callable[[], Tensor], count: int) -> Tensor:
        """The mean and variance `[2, channels]` to normalise by. `measure` gives those of a batch of `count` values."""
        if not self.training:
            return torch.stack([self.running_mean, self.running_var])
        moments = measure()
        with torch.no_grad():
            self.num_batches_tracked += 1
            share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
            self.running_mean.lerp_(moments[0].to(self.running_mean), share)
            self.running_var.lerp_(moments[1].to(self.running_var) * count / (count - 1), share)
        return moments


@stackable
class _ConvBlock(nn.Sequential):
    """Convolution, batch norm, pooling and ReLU.

    On a CPU it pools first, and normalises the quarter that is left by the moments of the whole. A positive scale keeps
    the order of the values, so the result is the same.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        convolution, norm, pool, rectify = layers
        if not (inputs.is_cpu and isinstance(norm, _Norm | SupportNorm) and (norm.weight > 0).all()):
            return super().forward(inputs)
        maps, kernels = convolution(inputs), convolution.weight
        few_channels = kernels[0].numel() < len(kernels)
        measure = partial(_moments_of_patches, inputs, kernels) if few_channels else partial(moments_of, maps)
        return rectify(normalised(pool(maps), norm.moments_for(measure, maps.numel() // len(kernels)), norm))


def _moments_of_patches(pictures: Tensor, kernels: Tensor) -> Tensor:
    """The moments of a 3 by 3 convolution's output, from the mean and covariance of its patches, which are smaller."""
    patches = functional.unfold(pictures, 3, padding=1)  # [n, channels * 9, positions]
    mean, weights = patches.mean(dim=(0, 2)), kernels.flatten(1).to(patches)
    centred = patches - mean[:, None]
    covariance = (centred @ centred.mT).mean(dim=0) / patches.shape[2]
    return torch.stack([weights @ mean, (weights @ covariance * weights).sum(dim=1).clamp(min=0)])


@register("resnet12")
@stackable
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
        self.blocks = RandomlyInitialised(*(_Residual(*pair) for pair in pairwise([channels, *widths])))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.blocks(_laid_out(inputs)).mean(dim=(2, 3))


@stackable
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


def _convolution(before: int, after: int, kernel: int, norm: type[nn.BatchNorm2d] = nn.BatchNorm2d) -> list[nn.Module]:
    return [nn.Conv2d(before, after, kernel, padding=kernel // 2, bias=False), norm(after)]


def _laid_out(pictures: Tensor) -> Tensor:
    """The pictures with their channels last in memory, where pooling and normalising are much quicker on a CPU."""
    return pictures.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).permute(0, 3, 1, 2)
