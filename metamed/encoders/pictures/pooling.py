"""Poolings of a frozen network's patch tokens: a fixed one, and the one that `training/pooling.py` trains."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metamed.backbones.base import Extractor, Parts, queued
from metamed.backbones.encode import Inputs, packed
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import weights_digest
from metamed.core.randomness import generator
from metamed.nn.fitted import Fitted
from metamed.nn.pooling import CovariancePooling, root_of_products, squared_radii
from metamed.nn.whitening import Whitening
from tasksets.common.errors import InputError
from tasksets.common.views import View

_FIXED_SIZE, _FIXED_CENTRE_PRIOR = 96, 3.0


@dataclass(frozen=True)
class PoolingConfig:
    """The settings of the default encoder's pooling, and of its training.

    Attributes:
        rank: How many principal components of the tokens it reads.
        size: How many learned combinations of those enter the covariance.
        centre_prior: How strongly the attention favours the middle of the picture at first.
        shrinkage: See `Whitening`.
        weight: The most that it can weigh beside the fixed vectors, after training on very many classes.
        steps_per_class, most_steps: The length of its training.
        lr: Adam's starting step size.
        examples: The most shots, and the most queries, of each class in an episode.
        dropout: The proportion of its output that an episode goes without. Otherwise a few classes would need, and
            train, only a few features.
    """

    rank: int = 192
    size: int = 48
    centre_prior: float = 2.0
    shrinkage: float = 0.01
    weight: float = 1.5
    steps_per_class: int = 100
    most_steps: int = 1000
    lr: float = 3e-3
    examples: int = 3
    dropout: float = 0.9


@dataclass(frozen=True)
class PoolingMetadata:
    """`key` names the frozen weights in the cache, and `most_weight` limits the pooling's weight."""

    key: str = ""
    most_weight: float = 0.0


class Pooling(Fitted):
    """One whitened vector for each picture's tokens.

    Attributes:
        width: The length of that vector.
    """

    width: int
    whitening: Whitening

    @property
    def key(self) -> str:
        """What names its vectors in the cache."""
        return self.metadata.key

    @property
    def weight(self) -> Tensor | float:
        """Its weight beside the fixed vectors."""
        return 1.0

    def pool(self, tokens: Tensor) -> Tensor:
        """Tokens `[n, h, w, width]` to vectors that are not yet whitened."""
        raise NotImplementedError

    def fit(self, pooled: Tensor, labels: Tensor) -> None:
        self.whitening.fit(pooled, labels)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.whitening(pooled)


class FixedPooling(Pooling):
    """A pooling that needs no training: the correlations of a picture's tokens, mostly from its middle.

    Each feature is standardised within the picture, so nothing need be known of other pictures. A random projection
    then keeps the matrix small.
    """

    projection: Tensor  # [width, size]
    attention: Tensor  # [1, h * w]

    def __init__(self, tokens: Part, config: PoolingConfig) -> None:
        super().__init__()
        height, across, width = tokens.shape
        size = min(_FIXED_SIZE, width)
        self.register_buffer("projection", torch.randn(width, size, generator=generator(0)))
        self.register_buffer("attention", (-_FIXED_CENTRE_PRIOR * squared_radii(height, across)).softmax(dim=0)[None])
        self.width = size * (size + 1) // 2
        self.whitening = Whitening([self.width], config.shrinkage).requires_grad_(False)

    @property
    def key(self) -> str:
        return weights_digest({"projection": self.projection, "attention": self.attention})

    def pool(self, tokens: Tensor) -> Tensor:
        tokens = tokens.flatten(1, 2).to(self.projection)
        centred = tokens - self.attention @ tokens
        standardised = centred * (self.attention @ centred.square() + 1e-6).rsqrt()
        return root_of_products(standardised @ self.projection, self.attention)


class TokenPooling(Pooling):
    """The learned pooling: the covariance of the tokens' principal components, under a learned attention."""

    metadata: PoolingMetadata = PoolingMetadata()
    basis: Tensor  # [width, rank]
    radii: Tensor  # [h * w]

    def __init__(self, tokens: Part, config: PoolingConfig) -> None:
        super().__init__("basis")
        self.register_buffer("radii", squared_radii(*tokens.shape[:2]), persistent=False)
        self.rank = min(config.rank, tokens.shape[2])
        size = min(config.size, self.rank)
        self.width = size * (size + 1) // 2
        self.covariance = CovariancePooling(self.rank, size)
        self.centre_prior = nn.Parameter(torch.tensor(config.centre_prior))
        self.whitening = Whitening([self.width], config.shrinkage)
        self.weight_logit = nn.Parameter(torch.tensor(1.5))
        self.requires_grad_(False)

    @property
    def weight(self) -> Tensor:
        """It has seen the classes that its weight is learned on, hence the limit."""
        return self.metadata.most_weight * self.weight_logit.sigmoid()

    def find_components(self, tokens: Tensor) -> None:
        """Estimate the principal components of some pictures' tokens `[n, h, w, width]`, mostly from their middles."""
        prior = (-self.centre_prior * self.radii).exp().expand(len(tokens), -1)
        places = torch.multinomial(prior, max(1, len(self.radii) // 3), replacement=True)
        sample = tokens.flatten(1, 2).take_along_dim(places[..., None], dim=1).flatten(0, 1)
        deviations = sample.std(dim=0).clamp(min=1e-6)
        variances, directions = torch.linalg.eigh((sample / deviations).T.cov())
        scale = variances[-self.rank :].mean().clamp(min=1e-12).sqrt() / 2
        self.basis = directions.flip(1)[:, : self.rank] / (scale * deviations[:, None])

    def components(self, tokens: Tensor) -> Tensor:
        """Tokens `[n, h, w, width]` as `[n, h * w, rank]`."""
        return tokens.flatten(1, 2).to(self.basis) @ self.basis

    def pool(self, tokens: Tensor) -> Tensor:
        return self.covariance(self.components(tokens), -self.centre_prior * self.radii)

    def freeze(self, most_weight: float) -> None:
        """End its training. From now on its vectors are cached."""
        weights = self.covariance.state_dict() | {"basis": self.basis, "centre_prior": self.centre_prior}
        self.metadata = PoolingMetadata(weights_digest(weights), most_weight)
        self.requires_grad_(False).zero_grad()

    def mute(self) -> None:
        self.metadata = replace(self.metadata, most_weight=0.0)


class FromTokens(Extractor):
    """A function of another extractor's cached "tokens", whose results are cached in their turn.

    Args:
        part: The shape and type of one result, with a key that names the function.
    """

    def __init__(
        self, first: Extractor, function: Callable[[Tensor], Tensor], part: Part, on_disk: bool = True
    ) -> None:
        self.first, self.function, self.device, self.on_disk = first, function, first.device, on_disk
        self.key, self.layout = f"{first.key} {first.layout['tokens'].key}", Layout(learned=part)
        self.batch = 8 if self.device.type == "cpu" else 128

    def load(self, source: Any, row: int) -> Tensor:
        return self.first.layout["tokens"].unpack(self._stored(source, [row], [View()]))

    def __call__(self, pieces: Tensor) -> Parts:
        return {"learned": self.function(pieces).float()}

    def run(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Generator[Parts | InputError, None, None]:
        count = self.batch * max(8, torch.get_num_threads())
        for start in range(0, len(rows), count):
            some, own = rows[start : start + count], views[start : start + count]
            try:
                stored = self._stored(source, some, own)
            except InputError as error:  # The good inputs are cached by now, so they are quick to take one by one.
                for row, view in zip(some, own, strict=True):
                    yield from self.run(source, [row], [view]) if len(some) > 1 else [InputError(str(error))]
                continue
            for batch in stored.split(self.batch):
                results = self._plainly(self.first.layout["tokens"].unpack(batch))["learned"]
                yield from ({"learned": each} for each in results)

    def _stored(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Tensor:
        # The fixed vectors are asked for too, so that they stay in memory where there is no disk to hold them.
        return queued(packed(Inputs(source, np.array(rows)), self.first, views)["tokens"], self.device)
