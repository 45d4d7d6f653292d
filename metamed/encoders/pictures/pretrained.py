"""Any pretrained network as an encoder. Frozen, it is the default for pictures."""

import math
from typing import Any

from torch import Tensor, nn

from metamed import storage
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.stems import POOLS, Features, Pixels, Pooled, Readout, stages_of
from metamed.encoders.whitening import Whitening
from metamed.stems.backbones import PRECISIONS
from metamed.stems.origins import DEFAULT_MODEL, Origin
from metamed.stems.recipes import Recipe
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown


@register("pretrained")
class Pretrained(PictureEncoder):
    """A pretrained network. Frozen, it is read at several depths, cached and whitened. A volume is its slices' mean.

    Args:
        model: A timm name; the name or a folder of a timm or transformers model from the Hugging Face hub, such as
            "hf-hub:owner/name"; or a module, which is copied.
        weights: True for the published ones, downloaded once; a `.safetensors` file; or False for random ones.
        trainable: Train the whole network, and use its own pooled output.
        depths: How many of its stages to read, evenly spaced and ending at the last.
        pools: What to take of each: the "mean" of all positions, of the "centre" (half the width) or of the "core"
            (a quarter); the "spread" (standard deviation) of all, or the "centre spread".
        mirror: Average the features of each picture and its mirror image, at twice the cost.
        shrinkage: See `Whitening`.
        precision: Of a frozen model's products: "int8", "float32", "float16" or "bfloat16". By default int8 on a
            CPU, float16 on CUDA, and float32 elsewhere.
        recipe: How the network was built and read, which a model file records. Leave it out.
    """

    backbone: Any  # A `Backbone`, or if it is trainable the network itself.
    recipe: Recipe
    whitening: Whitening

    def __init__(
        self,
        model: PathLike | nn.Module = DEFAULT_MODEL,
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
        recipe: str | None = None,
    ) -> None:
        super().__init__(size=size, window=window)
        self._origin = Origin.of(model, weights, recorded=bool(recipe))
        if not isinstance(trainable, bool):
            raise InputError(
                f"trainable={trainable!r} is neither True nor False. To train chosen layers, give the learner the "
                "network itself, with requires_grad off for the others."
            )
        if depths < 1 or not pools or (size or 32) < 32:
            raise InputError("Pretrained needs a size of at least 32, and at least one depth and one pool.")
        for pool in set(pools) - set(POOLS):
            raise unknown("pool", pool, POOLS)
        if precision not in (None, *PRECISIONS):
            raise unknown("precision", precision, PRECISIONS)
        self.model, self.trainable, self.precision = self._origin.name, trainable, precision
        self.depths, self.pools, self.mirror, self.shrinkage = depths, tuple(pools), mirror, shrinkage
        self.settings |= {"model": self._origin.setting, "weights": False}  # A file holds the weights, and no path.
        self.estimates, self.keeps_inputs = not trainable, trainable
        self.lr, self.inner_lr, self.steps = (2e-5, 1e-3, 300) if trainable else (5e-3, 0.3, 100)

    def setup(self, cohort: Cohort) -> None:
        self.note_range(cohort)
        if not hasattr(self, "backbone"):
            self._hold(*(self._origin.trainable if self.trainable else self._origin.frozen)(self.size))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        weights, recorded = storage.under(f"{prefix}backbone.", state), self.settings["recipe"]
        if hasattr(self, "backbone"):
            if weights:
                self.unshare()
        elif self.trainable:
            self._hold(*self._origin.restored(self.size, recorded))
        else:
            self._hold(*self._origin.restored_frozen(self.size, recorded, weights))
        super()._load_from_state_dict(*args, **kwargs)

    def _hold(self, recipe: Recipe, backbone: Any) -> None:
        self.recipe, self.backbone, self.channels, self.size = recipe, backbone, recipe.channels, recipe.size
        self.settings |= {"recipe": recipe.dumps(), "size": recipe.size}
        if not self.trainable:
            self._build()

    def _build(self) -> None:
        """The layers that follow a frozen network."""
        self.whitening = Whitening(self._pooled.widths(self.recipe.shapes), self.shrinkage)

    @property
    def _stages(self) -> list[int]:
        return sorted({math.ceil(len(self.recipe.shapes) * (k + 1) / self.depths) - 1 for k in range(self.depths)})

    @property
    def _pooled(self) -> Pooled:
        pools = ("mean",) if self.recipe.reading == "output" else self.pools
        return Pooled(tuple((stage, pool) for stage in self._stages for pool in pools))

    def _readouts(self) -> dict[str, Readout]:
        return {"pooled": self._pooled}

    def make_stem(self) -> Pixels:
        if not hasattr(self, "backbone"):
            raise InputError("The encoder has no weights yet. Call learner.fit(cohort) first, or use train or adapt.")
        if self.trainable:
            return self.pixels
        readouts = self._readouts()
        runner = self.backbone.runner(self.recipe, self.recipe.stages(stages_of(readouts)), self.precision)
        return Features(self.pixels, runner, self.recipe.shapes, readouts, self.mirror)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        self.whitening.fit(inputs, labels)

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs) if self.trainable else self.whitening.unit_parts(inputs, centred=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.backbone(self.recipe.stages().normalised(inputs)) if self.trainable else self.whitening(inputs)
