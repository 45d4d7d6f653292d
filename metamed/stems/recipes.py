"""How a network for pictures is built and read. A model file records this, so it outlives changes in a library."""

import hashlib
import importlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from metamed.core.modules import evaluating
from metamed.stems.libraries import Design
from metamed.stems.published import published_file
from tasksets.common.errors import InputError

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
_LIBRARIES = ("timm_models",)
_READINGS = ("normed", "plain", "output")
_USUAL_SIZE, _LARGEST_SIZE = 224, 288
_FAILURES = (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError)


class Stages(NamedTuple):
    """Runs a network on pictures from 0 to 1, and gives maps `[n, width, h, w]` of the `chosen` stages, or of all.

    Attributes:
        reading: "normed" or "plain" for its stages, with or without its last normalisation; "output" for its output
            alone, as one map of one position.
    """

    chosen: tuple[int, ...] | None
    reading: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def normalised(self, pictures: Tensor) -> Tensor:
        mean, std = (pictures.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.std))
        return (pictures - mean) / std

    def __call__(self, network: Any, pictures: Tensor) -> list[Tensor]:
        pictures, indices = self.normalised(pictures), list(self.chosen) if self.chosen else None
        if self.reading == "output":
            return [network(pictures).flatten(1)[:, :, None, None]]
        norm = self.reading == "normed"
        return network.forward_intermediates(pictures, indices=indices, norm=norm, intermediates_only=True)


@dataclass(frozen=True)
class Recipe:
    """All that is known of a network but its weights.

    Attributes:
        size: The side of the pictures that it takes.
        reading: See `Stages`.
        shapes: Of each stage's map, `(width, h, w)`.
    """

    design: Design
    size: int
    reading: str = "output"
    shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def channels(self) -> int:
        return len(self.design.mean)

    @property
    def key(self) -> str:
        return hashlib.sha256(self.dumps().encode()).hexdigest()[:16]

    def stages(self, chosen: Sequence[int] | None = None) -> Stages:
        mean, std = tuple(self.design.mean), tuple(self.design.std)
        return Stages(tuple(chosen) if chosen else None, self.reading, mean, std)

    def create(self, weights: Path | None = None) -> nn.Module:
        """The network, with random weights if none are given. This uses no connection."""
        try:
            return _library(self.design.library).create(self.design, self.size, weights)
        except InputError:
            raise
        except (*_FAILURES, SafetensorError) as error:
            name, cause = self.design.architecture, str(error)[:200]
            if weights:
                raise InputError(
                    f'{weights} does not hold weights of "{name}": {cause}. Name the model that they belong to.'
                ) from error
            raise InputError(f'"{name}" cannot be built for {self.size} pixels: {cause}. Try another size.') from error

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"design": Design(*fields["design"]), "shapes": tuple(map(tuple, fields["shapes"]))})


def is_model(name: str) -> bool:
    import timm

    return timm.is_model(name)


def check_name(model: str) -> None:
    _library("timm_models").configuration(model)


def repository(model: str) -> str:
    """Where the model's weights are published."""
    if not (found := _library("timm_models").configuration(model)["pretrained_cfg"].get("hf_hub_id")):
        raise InputError(f'"{model}" has no published weights. Give weights=FILE, or weights=False for random ones.')
    return found


def published_weights(model: str) -> Path:
    return published_file(repository(model))


def examined(
    model: str, size: int | None, weights: Path | None, readings: Sequence[str] = _READINGS
) -> tuple[Recipe, nn.Module]:
    """Build a network, and find the first of the `readings` that it bears. By default a large one gets 224 pixels, if
    it runs at that size."""
    library = _library("timm_models")
    design = library.design(library.configuration(model))
    smaller = [_USUAL_SIZE] if design.native > _LARGEST_SIZE else []
    for side in [size] if size else [*smaller, design.native]:
        try:
            network = Recipe(design, side).create(weights)
            return _read(Recipe(design, side), network, readings), network
        except InputError as error:
            fault = error
    raise fault


def restored(model: str, size: int | None, recorded: str | None) -> tuple[Recipe, nn.Module]:
    """The network of a model file, with random weights. One of format 1 records its reading at most."""
    if "design" in (fields := json.loads(recorded or "{}")):
        recipe = Recipe.loads(recorded or "")
        return recipe, recipe.create()
    return examined(model, size, None, [fields["reading"]] if fields else _READINGS)


def _read(recipe: Recipe, network: Any, readings: Sequence[str]) -> Recipe:
    if (
        recipe.design.library == "timm_models"
        and type(network).__name__ == "VisionTransformer"
        and "normed" in readings
    ):
        shape = (network.embed_dim, *network.patch_embed.dynamic_feat_size((recipe.size, recipe.size)))
        return replace(recipe, reading="normed", shapes=(shape,) * len(network.blocks))
    blank = torch.zeros(1, recipe.channels, recipe.size, recipe.size)
    for reading in readings:  # By running it, since timm's `feature_info` is wrong for some, such as SAM's encoder.
        try:
            with evaluating(network):
                maps = replace(recipe, reading=reading).stages()(network, blank)
            return replace(recipe, reading=reading, shapes=tuple(tuple(each.shape[1:]) for each in maps))
        except (*_FAILURES, AttributeError) as error:
            fault = error
    raise InputError(
        f'"{recipe.design.architecture}" fails on pictures of {recipe.size} pixels: {str(fault)[:200]}. '
        "Give another size=, or choose another model."
    ) from fault


def _library(name: str) -> Any:
    """Imported only now, since each takes seconds."""
    if name not in _LIBRARIES:
        raise InputError(f'This metamed cannot build networks from "{name}". Upgrade metamed.')
    return importlib.import_module(f"metamed.stems.libraries.{name}")
