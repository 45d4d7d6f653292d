"""Any pretrained network as a frozen encoder. It is the default for pictures."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamed import storage
from metamed.backbones.encode import encode, preload
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import PRECISIONS, Runner
from metamed.backbones.origins import DEFAULT_MODEL, Origin
from metamed.backbones.recipes import Recipe
from metamed.core.modules import device_of
from metamed.core.output import PathLike
from metamed.core.registry import ENCODERS, register
from metamed.encoders.base import Encoder, TokenReader
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.extractors import POOLS, Features, Pooled, Readout, TokenGrid, Tokens, stages_of
from metamed.encoders.pictures.pooling import FixedPooling, FromTokens, Pooling, PoolingConfig, TokenPooling
from metamed.nn.fitted import Fitted
from metamed.nn.whitening import Whitening
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.views import View

_REGIONS = {"mean": 0, "spread": 0, "centre": 1, "centre spread": 1, "core": 2}
_FEWEST_TOKENS = 16


@register("pretrained")
class Pretrained(PictureEncoder):
    """A frozen pretrained network, read at several depths, cached and whitened, and a pooling of its patch tokens.

    Args:
        model: A timm name, or "dinov2-base"; the name or a folder of a timm or transformers model from the Hugging
            Face hub, such as "hf-hub:owner/name"; or a module, which is copied.
        weights: True for the published ones, downloaded once; a `.safetensors` file; or False for random ones.
        trainable: What `train` learns beside the weights of the fixed vectors. "pooling" is the pooling, and False is
            nothing. "lora" and "blocks" also tune the network first, as `tune=` does. With True, episodes train the
            whole network, and its own output replaces the fixed vectors.
        pooling: Other settings for the pooling, as a `PoolingConfig` or a dict of its fields.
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

    estimates, keeps_inputs = True, False
    inner_lr, steps = 0.3, 100
    backbone: Any
    recipe: Recipe
    whitening: Whitening
    fixed_pooling: FixedPooling | None
    pooling: TokenPooling | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        is_whole = cls is Pretrained and kwargs.get("trainable") is True
        return super().__new__(ENCODERS["pretrained-whole"] if is_whole else cls, *args, **kwargs)

    def __init__(
        self,
        model: PathLike | nn.Module = DEFAULT_MODEL,
        *,
        weights: PathLike | bool = True,
        trainable: bool | str = "pooling",
        pooling: PoolingConfig | Mapping[str, float] | None = None,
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
        if not isinstance(trainable, bool | str) or trainable not in (True, False, "pooling", "lora", "blocks"):
            raise InputError(
                f'trainable={trainable!r} is none of "pooling", "lora", "blocks", True and False. To train chosen '
                "layers, give the learner the network itself, with requires_grad off for the others."
            )
        if tokens < 0 or (trainable is True and (tokens or mirror)):
            raise InputError("tokens= and mirror= need a frozen network. Leave them out, or trainable=True.")
        if trainable is True and not self.keeps_inputs:
            raise InputError(f"{type(self).__name__} is frozen. For trainable=True, derive it from WholeNetwork.")
        if depths < 1 or not pools or (size or 32) < 32:
            raise InputError("Pretrained needs a size of at least 32, and at least one depth and one pool.")
        for pool in set(pools) - set(POOLS):
            raise unknown("pool", pool, POOLS)
        if precision not in (None, *PRECISIONS):
            raise unknown("precision", precision, PRECISIONS)
        self.model, self.trainable, self.precision = self._origin.name, trainable, precision
        self.depths, self.pools, self.mirror, self.shrinkage = depths, tuple(pools), mirror, shrinkage
        self.settings |= {"model": self._origin.setting, "weights": False}  # A file holds the weights, and no path.
        try:
            self.config = pooling if isinstance(pooling, PoolingConfig) else PoolingConfig(**pooling or {})  # type: ignore[arg-type]
        except TypeError as error:
            raise InputError(f"pooling= takes the fields of a PoolingConfig: {error}.") from error
        self.settings |= {"pooling": asdict(self.config)} if "pooling" in self.settings else {}
        self.fixed_pooling, self.pooling, self.token_side = None, None, tokens
        self.lr, self.learner_lr = (2e-2, 5e-3) if trainable else (5e-3, None)

    def change_setting(self, name: str, value: Any) -> None:
        if name != "pooling":  # That attribute is the module, and the setting is its configuration.
            super().change_setting(name, value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Like torch's, but it is built first, or it would have no weights to freeze."""
        self.setup_from_tensor(torch.empty(0))
        return super().requires_grad_(requires_grad)

    @property
    def is_built(self) -> bool:
        """Whether it has its network."""
        return "backbone" in self._modules

    @property
    def _poolings(self) -> dict[str, Pooling]:
        """Those that it has, by the name of their part of a prepared input."""
        both = {"correlations": self.fixed_pooling, "learned": self.pooling}
        return {name: each for name, each in both.items() if each is not None}

    @property
    def tuning(self) -> str | None:
        return self.trainable if self.trainable in ("lora", "blocks") else None

    @property
    def groups(self) -> list[tuple[int, int]]:
        """The fixed vectors by the region that they are of, and then each pooling's."""
        if not self._poolings:
            return []
        fixed = zip(self.whitening.parts, self._pooled.read, strict=True)
        pooled = [(each.width, group) for group, each in enumerate(self._poolings.values(), max(_REGIONS.values()) + 1)]
        return [(width, _REGIONS[pool]) for width, (_, pool) in fixed] + pooled

    # Building

    def setup(self, cohort: Cohort) -> None:
        self.note_range(cohort)
        self.setup_from_tensor(torch.empty(0))

    def setup_from_tensor(self, inputs: Tensor) -> Self:
        if not self.is_built:
            self._hold(*self._origin.frozen(self.size))
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        weights = storage.under(f"{prefix}backbone.", state)
        if not self.is_built:
            self._hold(*self._restored(weights))
        elif weights:
            self.unshare()
        if not self.pooling and f"{prefix}pooling.basis" in state:
            self.add_pooling()
        if f"{prefix}whitening.mean" in state and f"{prefix}fixed_pooling.projection" not in state:
            self.fixed_pooling = None
        super()._load_from_state_dict(*args, **kwargs)

    def _restored(self, weights: Mapping[str, Tensor]) -> tuple[Recipe, Any]:
        """The recipe and the network that a model file describes."""
        return self._origin.restored_frozen(self.size, self.settings["recipe"], weights)

    def _hold(self, recipe: Recipe, backbone: Any) -> None:
        device = device_of(self)
        self.recipe, self.backbone, self.channels, self.size = recipe, backbone, recipe.channels, recipe.size
        self.settings |= {"recipe": recipe.dumps(), "size": recipe.size}
        self._build()
        self.to(device)

    def _build(self) -> None:
        """Create the layers that follow the network."""
        widths = self._pooled.widths(self.recipe.shapes)
        self.whitening = Whitening(widths, self.shrinkage, stretch=bool(self.trainable))
        if self._pools_tokens:
            self.fixed_pooling = FixedPooling(self._tokens.part(self.recipe.shapes), self.config)
        if self.token_side:
            self.token_centre: Any = Fitted("mean")

    def add_pooling(self) -> TokenPooling:
        """Give it a pooling that can learn, which makes its vectors longer."""
        self.pooling = TokenPooling(self._tokens.part(self.recipe.shapes), self.config).to(self.whitening.log_weights)
        return self.pooling

    # What training asks

    def token_readers(self) -> list[TokenReader]:
        return [TokenReader(self, lambda cohort: cohort)] if self._pools_tokens else []

    def with_tuned_network(self, cohort: Cohort, tune: Callable[[Any, Cohort], Encoder]) -> Encoder:
        return tune(self, cohort) if self.trainable else super().with_tuned_network(cohort, tune)

    def cross_fitted_parameters(self) -> list[nn.Parameter]:
        of_pooling = [self.pooling.weight_logit] if self.pooling else []
        return [*self.whitening.parameters(), *of_pooling]

    # From pictures to prepared inputs

    @property
    def _stages(self) -> list[int]:
        return sorted({math.ceil(len(self.recipe.shapes) * (k + 1) / self.depths) - 1 for k in range(self.depths)})

    @property
    def _pooled(self) -> Pooled:
        pools = ("mean",) if self.recipe.reading == "output" else self.pools
        return Pooled(tuple((stage, pool) for stage in self._stages for pool in pools))

    @property
    def _tokens(self) -> Tokens:
        """The tokens of the middle stages, which tell more of a lesion's looks than the last does."""
        return Tokens(tuple(sorted({math.ceil(len(self.recipe.shapes) * depth) - 1 for depth in (0.5, 0.75)})))

    @property
    def _pools_tokens(self) -> bool:
        height, across, _ = self._tokens.part(self.recipe.shapes).shape
        return bool(self.trainable) and height * across >= _FEWEST_TOKENS

    def _readouts(self) -> dict[str, Readout]:
        readouts: dict[str, Readout] = {"pooled": self._pooled}
        if self._pools_tokens:
            readouts["tokens"] = self._tokens
        return readouts | ({"grid": TokenGrid(self._tokens.stages, self.token_side)} if self.token_side else {})

    def _runner(self) -> Runner:
        if not self.is_built:
            raise InputError("The encoder has no weights yet. Call learner.fit(cohort) first, or use train or adapt.")
        return self.backbone.runner(self.recipe, self.recipe.stages(stages_of(self._readouts())), self.precision)

    def make_extractor(self) -> Any:
        runner = self._runner()
        return Features(self.pixels, runner, self.recipe.shapes, self._readouts(), self.mirror)

    @property
    def _fixed_layout(self) -> Layout:
        """The extractor's parts but for the tokens, which only the pooling reads."""
        readouts = self._readouts().items()
        return Layout({name: each.part(self.recipe.shapes) for name, each in readouts if name != "tokens"})

    @property
    def prepared_layout(self) -> Layout:
        """The parts of a prepared input."""
        return Layout(self._fixed_layout | {name: Part((each.width,)) for name, each in self._poolings.items()})

    def _cached_pooling(self, extractor: Features, pooling: Pooling) -> FromTokens:
        return FromTokens(extractor, pooling.pool, Part((pooling.width,), key=pooling.key))

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        self.check_kind(cohort)
        extractor = self.make_extractor()
        pooled = [encode(cohort, self._cached_pooling(extractor, each), views) for each in self._poolings.values()]
        fixed = encode(cohort, extractor, views, self._fixed_layout)
        return torch.cat([fixed, *pooled], dim=1) if pooled else fixed

    def preload(self, cohort: Cohort) -> None:
        extractor = self.make_extractor()
        if self.pooling:  # The fixed one waits, since training may drop it.
            preload(cohort, self._cached_pooling(extractor, self.pooling))
        preload(cohort, extractor, set(extractor.layout) - {"tokens"})

    def _joined(self, parts: Mapping[str, Tensor]) -> Tensor:
        """Prepared inputs, from the extractor's parts."""
        with torch.autocast(device_of(self).type, enabled=False):  # As when the poolings' vectors are cached.
            pooled = {name: each.pool(parts["tokens"]).to(parts["pooled"]) for name, each in self._poolings.items()}
        return self.prepared_layout.join({**parts, **pooled})

    def prepare_pixels(self, pictures: Tensor) -> Tensor:
        extractor, prepared = self.make_extractor(), []
        for some in pictures.split(extractor.batch):
            parts = extractor.compute(some)
            if self._poolings:  # They read tokens from the cache otherwise, and should give one answer.
                parts["tokens"] = extractor.layout["tokens"].rounded(parts["tokens"])
            prepared.append(self._joined(parts))
        return torch.cat(prepared)

    def prepare_tensor(self, inputs: Tensor) -> Tensor:
        """Pictures `[n, C, H, W]` from 0 to 1 go through the network, uncached. Prepared inputs stay the same."""
        return (
            self.prepare_pixels(self.pixels.resized(inputs.movedim(1, -1))).to(inputs) if inputs.ndim == 4 else inputs
        )

    def feature_maps(self, sample: Cohort) -> list[Tensor] | None:
        if self.mirror or self.recipe.reading == "output" or "pooled" not in self._readouts():
            return None
        frames = sample.source.as_pictures().frames(sample.rows[0], self.window)
        return list(self._runner().run(self.pixels.preprocess(frames))) if len(frames) == 1 else None

    def prepare_maps(self, maps: list[Tensor]) -> Tensor:
        readouts = self._readouts()
        by_stage = dict(zip(stages_of(readouts), maps, strict=True))
        return self._joined({name: readout(by_stage) for name, readout in readouts.items()})

    # From prepared inputs to vectors

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        parts = self.prepared_layout.split(inputs)
        self.whitening.fit(self._fixed(inputs), labels)
        for name, pooling in self._poolings.items():
            pooling.fit(parts[name], labels)
        if self.token_side:
            self.token_centre.mean = parts["grid"].mean(dim=(0, 1, 2))

    def _fixed(self, inputs: Tensor) -> Tensor:
        """The fixed vectors, power-normalised so that a network's few very large features do not drown the others."""
        fixed = inputs[:, : sum(self.whitening.parts)]
        # Standard deviations are all positive. Unless each part is centred, they are nearly alike in all pictures.
        return self.whitening.centred_parts(fixed.sign() * fixed.abs().sqrt()) if self.trainable else fixed

    def forward(self, inputs: Tensor) -> Tensor:
        fixed = self.whitening(self._fixed(inputs))
        if not (poolings := self._poolings.values()):
            return fixed
        widths = [each.width for each in poolings]
        _, *parts = inputs.split([inputs.shape[1] - sum(widths), *widths], dim=1)
        pooled = [each.weight * each(part) for each, part in zip(poolings, parts, strict=True)]
        return torch.cat([fixed, *pooled], dim=1) / (1 + sum(each.weight**2 for each in poolings)) ** 0.5

    def tokens(self, inputs: Tensor) -> Tensor:
        if not self.token_side:
            return super().tokens(inputs)
        tokens = self.prepared_layout.split(inputs)["grid"].flatten(1, 2)
        return tokens - self.token_centre.mean if self.token_centre.mean.numel() else tokens

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return self.whitening.unit_parts(inputs[:, : sum(self.whitening.parts)], centred=False)
