"""Any pretrained network as an encoder. Frozen, it is the default for pictures."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from metamed import storage
from metamed.backbones.encode import encode, preload
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import PRECISIONS
from metamed.backbones.origins import DEFAULT_MODEL, Origin
from metamed.backbones.recipes import Recipe
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.extractors import POOLS, Features, Grid, Pixels, Pooled, Readout, Tokens, stages_of
from metamed.encoders.pictures.pooling import PooledTokens, TokenPooling
from metamed.encoders.pictures.tail import Cut, Tail
from metamed.encoders.whitened import whitening_first
from metamed.nn.fitted import Fitted
from metamed.nn.whitening import Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.views import View

# By what is trainable: the outer and inner step sizes, and the steps.
_TRAINING: dict[bool | str, tuple[float, float, int]] = {
    False: (5e-3, 0.3, 100),
    "pooling": (2e-2, 0.3, 100),
    "lora": (1e-3, 0.03, 50),
    "blocks": (5e-5, 1e-3, 50),
    True: (2e-5, 1e-3, 300),
}
_REGIONS = {"mean": 0, "spread": 0, "centre": 1, "centre spread": 1, "core": 2}
_FEWEST_TOKENS = 16
_TAIL_WEIGHT = 0.7


@register("pretrained")
class Pretrained(PictureEncoder):
    """A pretrained network. It is read at several depths, cached and whitened, and episodes learn the rest.

    Args:
        model: A timm name, or "dinov2-base"; the name or a folder of a timm or transformers model from the Hugging
            Face hub, such as "hf-hub:owner/name"; or a module, which is copied.
        weights: True for the published ones, downloaded once; a `.safetensors` file; or False for random ones.
        trainable: What `train` adds to the fixed vectors: an attention "pooling" of the patch tokens; the last
            quarter of the "blocks"; or those blocks by "lora". With False it adds nothing. With True the whole
            network is trained, and gives its own pooled output.
        tokens: For a learner that reads `encoder.tokens(inputs)`, such as `frn`: the side of their grid.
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
        trainable: bool | str = "pooling",
        tokens: int = 0,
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
        if not isinstance(trainable, bool | str) or trainable not in _TRAINING:
            raise InputError(
                f'trainable={trainable!r} is none of "pooling", "lora", "blocks", True and False. To train chosen '
                "layers, give the learner the network itself, with requires_grad off for the others."
            )
        if tokens < 0 or (tokens and trainable is True) or (mirror and trainable in ("lora", "blocks")):
            raise InputError('tokens= needs a frozen network, and mirror= needs trainable="pooling" or False.')
        if depths < 1 or not pools or (size or 32) < 32:
            raise InputError("Pretrained needs a size of at least 32, and at least one depth and one pool.")
        for pool in set(pools) - set(POOLS):
            raise unknown("pool", pool, POOLS)
        if precision not in (None, *PRECISIONS):
            raise unknown("precision", precision, PRECISIONS)
        self.model, self.trainable, self.precision = self._origin.name, trainable, precision
        self.depths, self.pools, self.mirror, self.shrinkage = depths, tuple(pools), mirror, shrinkage
        self.settings |= {"model": self._origin.setting, "weights": False}  # A file holds the weights, and no path.
        self.token_side, self.whole = tokens, trainable is True
        self.estimates, self.keeps_inputs = not self.whole, self.whole
        self.lr, self.inner_lr, self.steps = _TRAINING[trainable]
        self.learner_lr = 5e-3 if trainable == "pooling" else None
        self.pooling: TokenPooling | None = None
        self.tail: Tail | None = None

    @property
    def batch_rows(self) -> int:
        return 32 if self.tail else super().batch_rows

    @property
    def groups(self) -> list[tuple[int, int]]:
        """The fixed vectors by the region that they are of, and the pooling's."""
        if not self._taught:
            return []
        fixed = zip(self.whitening.parts, self._pooled.read, strict=True)
        return [*((width, _REGIONS[pool]) for width, (_, pool) in fixed), (sum(self._taught.widths), 3)]

    def setup(self, cohort: Cohort) -> None:
        self.note_range(cohort)
        if not hasattr(self, "backbone"):
            self._hold(*(self._origin.trainable if self.whole else self._origin.frozen)(self.size))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        weights, recorded = storage.under(f"{prefix}backbone.", state), self.settings["recipe"]
        if hasattr(self, "backbone"):
            if weights:
                self.unshare()
        elif self.whole:
            self._hold(*self._origin.restored(self.size, recorded))
        else:
            self._hold(*self._origin.restored_frozen(self.size, recorded, weights))
        super()._load_from_state_dict(*args, **kwargs)

    def _hold(self, recipe: Recipe, backbone: Any) -> None:
        self.recipe, self.backbone, self.channels, self.size = recipe, backbone, recipe.channels, recipe.size
        self.settings |= {"recipe": recipe.dumps(), "size": recipe.size}
        if not self.whole:
            self._build()

    def _build(self) -> None:
        """The layers that follow a frozen network."""
        self.whitening = Whitening(
            self._pooled.widths(self.recipe.shapes), self.shrinkage, stretch=bool(self.trainable)
        )
        grid = self._tokens.part(self.recipe.shapes)
        if self.trainable == "pooling" and math.prod(grid.shape[:2]) >= _FEWEST_TOKENS:
            self.pooling = TokenPooling(grid)
        if self.token_side:
            self.token_centre: Any = Fitted("mean")
        if self.trainable in ("lora", "blocks"):
            self.tail = Tail(self.backbone.built(), self.recipe, self.trainable == "lora", self.shrinkage)

    @property
    def _stages(self) -> list[int]:
        return sorted({math.ceil(len(self.recipe.shapes) * (k + 1) / self.depths) - 1 for k in range(self.depths)})

    @property
    def _pooled(self) -> Pooled:
        pools = ("mean",) if self.recipe.reading == "output" else self.pools
        return Pooled(tuple((stage, pool) for stage in self._stages for pool in pools))

    @property
    def _tokens(self) -> Tokens:
        """Those of the middle stages, which tell more of a lesion's looks than the last does."""
        return Tokens(tuple(sorted({math.ceil(len(self.recipe.shapes) * share) - 1 for share in (0.5, 0.75)})))

    def _readouts(self) -> dict[str, Readout]:
        readouts: dict[str, Readout] = {"pooled": self._pooled}
        readouts |= {"tokens": self._tokens} if self.pooling else {}
        readouts |= {"grid": Grid(self._tokens.stages, self.token_side)} if self.token_side else {}
        return readouts | ({"entering": self.tail.readout} if self.tail else {})

    def make_extractor(self) -> Pixels:
        if not hasattr(self, "backbone"):
            raise InputError("The encoder has no weights yet. Call learner.fit(cohort) first, or use train or adapt.")
        if self.whole:
            return self.pixels
        readouts = self._readouts()
        stages = self.recipe.stages([at for at in stages_of(readouts) if at < len(self.recipe.shapes)])
        read = Cut(stages, self.tail.readout.block) if self.tail else stages
        runner = self.backbone.runner(self.recipe, read, self.precision)
        return Features(self.pixels, runner, self.recipe.shapes, readouts, self.mirror)

    @property
    def _taught(self) -> TokenPooling | None:
        """The pooling, once it has learned."""
        return self.pooling if self.pooling and self.pooling.taught else None

    @property
    def _fixed_readouts(self) -> dict[str, Readout]:
        """All but the tokens, which only the pooling reads."""
        return {name: each for name, each in self._readouts().items() if name != "tokens"}

    @property
    def _layout(self) -> Layout:
        """Of prepared inputs: the extractor's parts, but for the tokens, which have been pooled."""
        parts = {name: each.part(self.recipe.shapes) for name, each in self._fixed_readouts.items()}
        return Layout(parts | ({"learned": Part((sum(self._taught.widths),))} if self._taught else {}))

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if not self.pooling:
            return super().prepare(cohort, views)
        self.check_kind(cohort)
        extractor = self.make_extractor()
        learned = [encode(cohort, PooledTokens(extractor, self._taught), views)] if self._taught else []
        fixed = encode(cohort, extractor, views, self._fixed_readouts)
        return torch.cat([fixed, *learned], dim=1) if learned else fixed

    def preload(self, cohort: Cohort) -> None:
        extractor = self.make_extractor()
        if self._taught:
            preload(cohort, PooledTokens(extractor, self._taught))
        preload(cohort, extractor, self._fixed_readouts)

    def prepare_pixels(self, pictures: Tensor) -> Tensor:
        if not self.pooling:
            return super().prepare_pixels(pictures)
        extractor, prepared = self.make_extractor(), []
        for parts in map(extractor.compute, pictures.split(extractor.batch)):
            learned = PooledTokens(extractor, self._taught).compute(parts["tokens"]) if self._taught else {}
            prepared.append(self._layout.join(parts | learned))
        return torch.cat(prepared)

    def patch_tokens(self, cohort: Cohort) -> Tensor:
        """The cached tokens that the pooling reads, `[n, h, w, width]`."""
        extractor = self.make_extractor()
        return encode(cohort, extractor, parts=["tokens"]).unflatten(1, extractor.layout["tokens"].shape)

    def teach_pooling(self, cohort: Cohort, teach: Callable[..., None]) -> None:
        if self.pooling:
            teach(self.pooling, self.patch_tokens, cohort)

    def tokens(self, inputs: Tensor) -> Tensor:
        if not self.token_side:
            return super().tokens(inputs)
        tokens = self._layout.split(inputs)["grid"].flatten(1, 2)
        return tokens - self.token_centre.mean if self.token_centre.mean.numel() else tokens

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        parts = self._layout.split(inputs)
        self.whitening.fit(self._evened(parts["pooled"]), labels)
        if self._taught:
            self._taught.fit(parts["learned"], labels)
        if self.tail:
            self.tail.fit(parts["entering"], labels)
        if self.token_side:
            self.token_centre.mean = parts["grid"].mean(dim=(0, 1, 2))

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self(inputs) if self.whole else self.whitening.unit_parts(self._fixed(inputs), centred=False)

    def _fixed(self, inputs: Tensor) -> Tensor:
        return inputs[:, : sum(self.whitening.parts)]

    def _evened(self, fixed: Tensor) -> Tensor:
        """Signed square roots, so that a network's few very large features do not drown the others, less each part's
        own mean. Spreads are all positive, and without that step they would be nearly alike in all pictures."""
        return self.whitening.levelled(fixed.sign() * fixed.abs().sqrt()) if self.trainable else fixed

    @whitening_first
    def forward(self, inputs: Tensor) -> Tensor:
        if self.whole:
            return self.backbone(self.recipe.stages().normalised(inputs))
        parts = [(1.0, self.whitening(self._evened(self._fixed(inputs))))]
        if self._taught:
            parts += self._taught(inputs[:, -sum(self._taught.widths) :])
        if self.tail:
            parts.append((_TAIL_WEIGHT, self.tail(self._layout.split(inputs)["entering"])))
        length = math.hypot(*(weight for weight, _ in parts))
        return torch.cat([weight / length * part for weight, part in parts], dim=1) if parts[1:] else parts[0][1]
