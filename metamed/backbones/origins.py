"""Where a network for pictures and its weights come from: timm, the Hugging Face hub, a folder, or a user's module."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamed.backbones.libraries import Design, library
from metamed.backbones.networks import Backbone, weights_digest
from metamed.backbones.published import CONFIG, WEIGHTS, local_file, local_weights, processor_file, published_file
from metamed.backbones.recipes import FAILURES, READINGS, Recipe, refusing
from metamed.core.modules import evaluating
from metamed.core.output import PathLike
from metamed.storage import under
from tasksets.common.cache import stamp
from tasksets.common.errors import InputError

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
SHORT_NAMES = {"dinov2-base": "vit_base_patch14_dinov2.lvd142m"}
_USUAL_SIZE, _LARGEST_SIZE = 224, 288
Built = tuple[Recipe, nn.Module]  # A network, and how it was built and is read.


@dataclass(frozen=True)
class Origin:
    """Where a network comes from. This class is for timm's names, and `of` chooses among its subclasses.

    Attributes:
        name: What messages call it.
        weights: True for its own, a `.safetensors` file, or False for random ones.
    """

    name: str
    weights: Path | bool

    @staticmethod
    def of(model: PathLike | nn.Module, weights: PathLike | bool = True, recorded: bool = False) -> "Origin":
        """The origin of a model, found with no connection. A name that a model file has `recorded` is not looked up."""
        weights = weights if isinstance(weights, bool) else local_weights(Path(weights))
        if isinstance(model, nn.Module):
            if isinstance(weights, Path):
                raise InputError("A module comes with its weights. Load them into it, and leave out weights=.")
            return _Module(type(model).__name__, False, model)
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"{model!r} is no model. Give a name, a folder or a torch module.")
        if not isinstance(model, str) or (Path(model).name != model and Path(model).is_dir()):
            return _Folder("./folder", weights, Path(model).absolute())  # A model file holds no path.
        name, at, revision = model.partition("@")
        name = SHORT_NAMES.get(name, name)
        if _on_hub(name):
            return _Hub(model, weights)
        if not recorded:
            library("timm_models").configuration(name)  # It refuses a name that timm does not know.
        return Origin(name + at + revision, weights)

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def setting(self) -> Any:
        """What a model file says of it."""
        return self.name

    @property
    def repository(self) -> str:
        """The hub's repository that holds its weights, with any revision after an "@"."""
        name, at, revision = self.name.partition("@")
        if not (found := library("timm_models").configuration(name)["pretrained_cfg"].get("hf_hub_id")):
            raise InputError(f'"{name}" has no published weights. Give weights=FILE, or False for random ones.')
        return found + at + revision

    def file(self, name: str) -> Path:
        """One of its repository's files, on this machine."""
        return published_file(self.repository, name)

    def trainable(self, size: int | None) -> Built:
        """A new network that takes gradients, and its recipe."""
        recipe, network = self._examined(size, self._weights_file())
        return recipe, network.requires_grad_().train()

    def frozen(self, size: int | None) -> Built:
        """The frozen network and its recipe. Encoders that read the same file of weights share one."""
        weights = self._weights_file()
        return _shared(self, size, weights, stamp(weights)) if weights else _shared.__wrapped__(self, size, None, ())

    def restored(self, size: int | None, recorded: str | None) -> Built:
        """The network of a model file, to load its weights into. One of format 1 records its reading at most."""
        if "design" in (fields := json.loads(recorded or "{}")):
            return (recipe := Recipe.of(fields)), recipe.unloaded()
        if type(self) is not Origin:
            raise InputError(f'It does not say how "{self.name}" is built. Save it again where it was made.')
        return self._examined(size, None, [fields["reading"]] if fields else READINGS)

    def restored_frozen(self, size: int | None, recorded: str | None, weights: Mapping[str, Tensor]) -> Built:
        """The frozen network of a model file."""
        if "design" in (fields := json.loads(recorded or "{}")) and fields["design"][0]:
            return (recipe := Recipe.of(fields)), Backbone.saved(recipe, under("network.", weights))
        recipe, network = self.restored(size, recorded)
        return recipe, Backbone(network)

    def _weights_file(self) -> Path | None:
        return self.file(WEIGHTS).absolute() if self.weights is True else self.weights or None

    def _designs(self) -> list[Design]:
        timm_models = library("timm_models")
        return [timm_models.design(timm_models.configuration(self.name.partition("@")[0]))]

    def _create(self, recipe: Recipe, weights: Path | None) -> nn.Module:
        return recipe.create(weights)

    def _examined(self, size: int | None, weights: Path | None, readings: Sequence[str] = READINGS) -> Built:
        """The first design, size and reading at which the network runs. A large one is first tried at 224 pixels."""
        faults = []
        for design in self._designs():
            for side in [size] if size else [_USUAL_SIZE] * (design.native > _LARGEST_SIZE) + [design.native]:
                try:
                    network = self._create(recipe := Recipe(design, side), weights)
                    return self._read(recipe, network, readings), network
                except InputError as error:
                    faults.append(error)
        raise min(faults, key=lambda fault: bool(fault.__cause__))  # One that ran says more than one that did not.

    def _read(self, recipe: Recipe, network: Any, readings: Sequence[str]) -> Recipe:
        """The recipe with the first reading that works, and the shapes of its maps."""
        for reading in readings:  # By running it, since timm's `feature_info` is wrong for some, such as SAM's encoder.
            try:
                maps = _probed(recipe := replace(recipe, reading=reading), network)
            except (*FAILURES, AttributeError) as error:
                fault = error
                continue
            if self.weights:
                _compare_with_library(recipe, network, maps[-1])
            return replace(recipe, shapes=tuple(tuple(each.shape[1:]) for each in maps))
        raise InputError(
            f'"{recipe.design.architecture}" fails on pictures of {recipe.size} pixels: {str(fault)[:200]}. It must '
            "give vectors, tokens or maps. Give another size=, or choose another model."
        ) from fault


@dataclass(frozen=True)
class _Hub(Origin):
    """A repository of timm's or of transformers'. Only its JSON and its safetensors are read."""

    @property
    def repository(self) -> str:
        return self.name.removeprefix("hf-hub:").removeprefix("hf_hub:")

    def _designs(self) -> list[Design]:
        problem = f"\"{self.name}\" is no model of timm's or transformers' for pictures"
        with refusing(problem, "Build it yourself, and give the module"):
            config = json.loads(self.file(CONFIG).read_bytes())
            if "architecture" in config:
                return [library("timm_models").design(config)]
            return [library("transformers_models").design(config, processor_file(self.file).parent)]


@dataclass(frozen=True)
class _Folder(_Hub):
    """A copy of such a repository, as `save_pretrained` writes."""

    folder: Path

    def file(self, name: str) -> Path:
        return local_file(self.folder, name)


@dataclass(frozen=True)
class _Module(Origin):
    """A user's module, which is copied. It takes pixels from 0 to 1, unless it is timm's and says otherwise."""

    module: nn.Module

    @property
    def setting(self) -> Any:
        return type(self.module)

    def restored(self, size: int | None, recorded: str | None) -> Built:
        """Its saved preprocessing holds, whatever the module that is given now says."""
        recipe = Recipe.of(json.loads(recorded or ""))
        return self._read(recipe, network := self._create(recipe, None), [recipe.reading]), network

    def _designs(self) -> list[Design]:
        designs = [Design("", self.name, {}, _USUAL_SIZE, [0.0] * channels, [1.0] * channels) for channels in (3, 1)]
        if known := getattr(self.module, "pretrained_cfg", None):
            designs.insert(0, Design("", self.name, {}, known["input_size"][-1], [*known["mean"]], [*known["std"]]))
        return designs

    def _create(self, recipe: Recipe, weights: Path | None) -> nn.Module:
        return copy.deepcopy(self.module).to("cpu", torch.float32)

    def _read(self, recipe: Recipe, network: Any, readings: Sequence[str]) -> Recipe:
        """The recipe, with a digest of one output: weights alone do not say what a module's code does with them."""
        recipe = super()._read(recipe, network, readings)
        first, second = (weights_digest(dict(enumerate(_probed(recipe, network)))) for _ in range(2))
        if first != second:
            raise InputError(f'"{self.name}" gives random outputs even in eval mode. Turn that off, or train it.')
        return replace(recipe, design=recipe.design._replace(arguments={"output": first}))


def is_model(name: str) -> bool:
    """Whether `Origin.of` takes it, as far as can be told with no connection."""
    name = name.partition("@")[0]
    return name in SHORT_NAMES or _on_hub(name) or Path(name).name != name or library("timm_models").is_model(name)


def _on_hub(name: str) -> bool:
    return "/" in name or name.startswith(("hf-hub:", "hf_hub:"))


def _probed(recipe: Recipe, network: nn.Module) -> list[Tensor]:
    with evaluating(network), torch.autocast("cpu", enabled=False):
        return recipe.stages()(network, recipe.probe())


def _compare_with_library(recipe: Recipe, network: nn.Module, ours: Tensor) -> None:
    """Refuse a network if its last stage for the probe, as it is read here, is not what its own library gives."""
    with evaluating(network), torch.autocast("cpu", enabled=False):
        theirs = library(recipe.design.library).final_stage(network, recipe.stages().normalised(recipe.probe()))
    if theirs is not None and (ours.shape != theirs.shape or (ours - theirs).norm() > 1e-3 * theirs.norm()):
        raise InputError(
            f'The features read from "{recipe.design.architecture}" differ from its own library\'s output. '
            "Build it yourself, and give the module."
        )


@lru_cache(maxsize=2)
def _shared(origin: Origin, size: int | None, weights: Path | None, _stamp: tuple[int, ...]) -> Built:
    recipe, network = origin._examined(size, weights)
    return recipe, Backbone(network)
