"""The picture encoders of format 2, whose pooling had three vectors and whose tuned blocks ran in every call."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.layout import Part
from metamed.backbones.networks import Runner
from metamed.core.registry import register
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.convnets import Conv4, ResNet12
from metamed.encoders.pictures.extractors import Readout, stages_of
from metamed.encoders.pictures.pooling import Pooling, PoolingConfig, TokenPooling
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.encoders.pictures.whole import WholeNetwork
from metamed.nn.pooling import root_of_products
from metamed.nn.whitening import Whitening
from metamed.storage.migrations.retired.tail import Cut, Tail

_TAIL_WEIGHT = 0.7


@dataclass(frozen=True)
class _Weights:
    key: str = ""
    weights: list[float] = field(default_factory=list)


class _ThreeVectors(Pooling):
    """Under four attention heads: the means and deviations of a hidden layer, a covariance, and that of the texture."""

    metadata: _Weights = _Weights()

    def __init__(self, tokens: Part) -> None:
        super().__init__("basis", "offset", "relevance", "hidden", "bias", "attention", "centre", "projection")
        current = TokenPooling(tokens, PoolingConfig())
        self.register_buffer("radii", current.radii, persistent=False)
        self.grid = tokens.shape[:2]
        self.widths = [1024, current.width, current.width]
        self.width = sum(self.widths)
        self.whitenings: Any = nn.ModuleList(Whitening([each], 0.01) for each in self.widths).requires_grad_(False)

    @property
    def weight(self) -> Tensor:
        return self.get_buffer("basis").new_tensor(math.hypot(*self.metadata.weights))

    def pool(self: Any, tokens: Tensor) -> Tensor:
        reduced = tokens.flatten(1, 2).to(self.basis) @ self.basis + self.offset
        hidden = reduced @ self.hidden
        hidden = functional.gelu(hidden - hidden.mean(dim=1, keepdim=True) + self.bias)
        prior = self.relevance[:, None] - self.radii[:, None] * self.centre
        heads = (prior + hidden @ self.attention).softmax(dim=1).transpose(1, 2)
        mean = heads @ hidden
        attention = heads.mean(dim=1, keepdim=True)
        projected = reduced @ self.projection
        deviation = (heads @ hidden.square() - mean.square()).clamp(min=1e-5).sqrt()
        maps = reduced[..., : self.projection.shape[1]].transpose(1, 2).unflatten(2, self.grid)
        texture = (maps - functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)).flatten(2).transpose(1, 2)
        roots = (root_of_products(each, attention) for each in (projected - attention @ projected, texture))
        return torch.cat([torch.cat([mean, deviation], dim=1).flatten(1), *roots], dim=1)

    def mute(self) -> None:
        self.metadata = replace(self.metadata, weights=[0.0] * 3)

    def fit(self, pooled: Tensor, labels: Tensor) -> None:
        for whitening, part in zip(self.whitenings, pooled.split(self.widths, dim=1), strict=True):
            whitening.fit(part, labels)

    def forward(self, pooled: Tensor) -> Tensor:
        parts = zip(self.metadata.weights, self.whitenings, pooled.split(self.widths, dim=1), strict=True)
        return torch.cat([weight * whitening(part) for weight, whitening, part in parts], dim=1) / (self.weight + 1e-12)


class _Retired(Pretrained):
    """Further training changes only the weights of its vectors."""

    retired = True
    tuning = None
    token_readers = Encoder.token_readers
    cross_fitted_parameters = Encoder.cross_fitted_parameters
    with_tuned_network = Encoder.with_tuned_network


@register("pretrained-0.2")
class _WithThreeVectors(_Retired):
    def add_pooling(self) -> Any:
        self.pooling = _ThreeVectors(self._tokens.part(self.recipe.shapes)).to(self.whitening.log_weights)  # type: ignore[assignment]


@register("pretrained-0.2-tail")
class _WithTail(_Retired):
    batch_rows, _pools_tokens = 32, False
    feature_maps = Encoder.feature_maps

    def _build(self) -> None:
        super()._build()
        self.tail = Tail(self.backbone.built(), self.recipe, self.trainable == "lora", self.shrinkage)
        self.lr, self.inner_lr, self.steps = (1e-3, 0.03, 50) if self.trainable == "lora" else (5e-5, 1e-3, 50)

    def _readouts(self) -> dict[str, Readout]:
        return super()._readouts() | {"entering": self.tail.readout}

    def _runner(self) -> Runner:
        stages = self.recipe.stages(stages_of(self._readouts())[:-1])
        return self.backbone.runner(self.recipe, Cut(stages, self.tail.readout.block), self.precision)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        super().fit(inputs, labels)
        self.tail.fit(self.prepared_layout.split(inputs)["entering"], labels)

    def forward(self, inputs: Tensor) -> Tensor:
        tuned = self.tail(self.prepared_layout.split(inputs)["entering"])
        return torch.cat([super().forward(inputs), _TAIL_WEIGHT * tuned], dim=1) / math.hypot(1, _TAIL_WEIGHT)


for _name, _kind in {"conv4": Conv4, "resnet12": ResNet12, "pretrained": WholeNetwork}.items():
    # Their one token was their vector.
    register(f"{_name}-0.2-one-token")(type(_kind.__name__, (_kind,), {"retired": True, "tokens": Encoder.tokens}))
