"""Any timm model as an encoder. Frozen, it is the default for pictures."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from metamed.core.modules import device_of
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.whitening import Whitening
from metamed.stems import backbones
from metamed.stems.published import published_file
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
_PRECISIONS = {"float32": None, "float16": torch.float16, "bfloat16": torch.bfloat16}


def _middle(maps: Tensor, fraction: int) -> Tensor:
    """The middle `1 / fraction` of the height and of the width."""
    top, left = (side * (fraction - 1) // (2 * fraction) for side in maps.shape[2:])
    return maps[:, :, top : maps.shape[2] - top, left : maps.shape[3] - left]


def _spread(maps: Tensor) -> Tensor:
    """The standard deviation over positions, several times faster than `Tensor.std`."""
    return (maps - maps.mean(dim=(2, 3), keepdim=True)).square_().mean(dim=(2, 3)).sqrt()


POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda maps: maps.mean(dim=(2, 3)),
    "centre": lambda maps: _middle(maps, 2).mean(dim=(2, 3)),
    "core": lambda maps: _middle(maps, 4).mean(dim=(2, 3)),
    "spread": _spread,
    "centre spread": lambda maps: _spread(_middle(maps, 2)),
}


@register("pretrained")
class Pretrained(PictureEncoder):
    """A timm model. Frozen, it is read at several depths, cached and whitened; a volume is the mean of its slices.

    Args:
        model: A timm name.
        weights: True for the published ones, downloaded once; a `.safetensors` file; or False for random ones.
        trainable: Train the whole network, and use its own pooled output.
        depths: How many of its stages to read, evenly spaced and ending at the last.
        pools: What to take of each: the "mean" of all positions, of the "centre" (half the width) or of the "core"
            (a quarter); the "spread" (standard deviation) of all, or the "centre spread".
        mirror: Average the features of each picture and its mirror image, at twice the cost.
        shrinkage: See `Whitening`.
        precision: Of a frozen model's products: "float32", "float16" or "bfloat16". By default float16 on CUDA, and
            float32 elsewhere.
    """

    backbone: Any  # A `Backbone`, or if it is trainable timm's network itself.
    whitening: Whitening

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        weights: PathLike | bool = True,
        trainable: bool = False,
        size: int | None = None,
        window: str | None = None,
        depths: int = 4,
        pools: tuple[str, ...] = tuple(POOLS),
        mirror: bool = False,
        shrinkage: float = 0.003,
        precision: str | None = None,
    ) -> None:
        self._known = backbones.configuration(model)
        channels, _, native = self._known.input_size
        super().__init__(channels, size or (native if native <= 288 else 224), window)
        if depths < 1 or not pools or (size or 32) < 32:
            raise InputError("Pretrained needs a size of at least 32, and at least one depth and one pool.")
        for pool in set(pools) - set(POOLS):
            raise unknown("pool", pool, POOLS)
        if precision not in (None, *_PRECISIONS):
            raise unknown("precision", precision, _PRECISIONS)
        self.model, self.trainable, self.precision = model, trainable, precision
        self.depths, self.pools, self.mirror, self.shrinkage = depths, tuple(pools), mirror, shrinkage
        self._weights = weights if isinstance(weights, bool) else backbones.local_weights(Path(weights))
        self.settings |= {"weights": False, "size": self.size}  # A model file holds the weights, and no path.
        self.estimates, self.keeps_inputs = not trainable, trainable
        self.lr, self.inner_lr, self.steps = (2e-5, 1e-3, 300) if trainable else (5e-3, 0.3, 100)

    def setup(self, cohort: Cohort) -> None:
        self.note_range(cohort)
        if not hasattr(self, "backbone"):
            weights = published_file(backbones.repository(self.model)) if self._weights is True else self._weights
            self._build(weights or None)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(self, "backbone"):
            self._build(None)
        else:
            self.unshare()
        super()._load_from_state_dict(*args, **kwargs)

    def _build(self, weights: Path | None) -> None:
        assert self.size
        if self.trainable:
            self.backbone = backbones.create(self.model, self.size, weights)
            return
        if weights:
            self.backbone = backbones.shared_backbone(self.model, self.size, weights)
        else:
            self.backbone = backbones.Backbone(backbones.create(self.model, self.size, None))
        widths = self.backbone.widths(self.channels, self.size)
        self._stages = sorted({math.ceil(len(widths) * (k + 1) / self.depths) - 1 for k in range(self.depths)})
        pools = len(self.pools) if hasattr(self.backbone.network, "forward_intermediates") else 1
        self.whitening = Whitening([widths[stage] for stage in self._stages for _ in range(pools)], self.shrinkage)

    def _normalised(self, pictures: Tensor) -> Tensor:
        mean, spread = (pictures.new_tensor(each).view(-1, 1, 1) for each in (self._known.mean, self._known.std))
        return (pictures - mean) / spread

    @property
    def _half(self) -> torch.dtype | None:
        return _PRECISIONS[self.precision or ("float16" if device_of(self.backbone).type == "cuda" else "float32")]

    def _parts(self, pictures: Tensor) -> list[Tensor]:
        stages = self.backbone.stages(self._normalised(pictures), self._stages, self._half)
        return stages if stages[0].ndim == 2 else [POOLS[pool](maps) for maps in stages for pool in self.pools]

    def stem(self, pictures: Tensor) -> Tensor:
        if self.trainable:
            return pictures
        sides = [pictures, pictures.flip(-1)] if self.mirror else [pictures]
        return torch.stack([torch.cat(self._parts(side), dim=1) for side in sides]).mean(dim=0)

    @property
    def stem_key(self) -> str:
        if not hasattr(self, "backbone"):
            raise InputError("The encoder has no weights yet. Call learner.fit(cohort) first, or use train or adapt.")
        if self.trainable:
            return ""
        key = f"{self.model} {self.backbone.digest} {self.depths} {self.pools} {self.mirror}"
        return f"{key} {self._half}" if self._half else key

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self.whitening.fit(inputs, labels)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs) if self.trainable else self.whitening.unit_parts(inputs, centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.backbone(self._normalised(inputs)) if self.trainable else self.whitening(inputs)
