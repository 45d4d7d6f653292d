"""Frozen networks for pictures, and the ways of running them."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from metamed.backbones import runtime
from metamed.backbones.recipes import Recipe
from metamed.backbones.runtime import Reader
from metamed.core.modules import Frozen, device_of
from metamed.core.randomness import seeded
from tasksets.common.errors import InputError

PRECISIONS = {"float32": None, "float16": torch.float16, "bfloat16": torch.bfloat16, "int8": None}
_FEWEST_WEIGHTS = 2_000_000  # A smaller network is not worth converting.
# On a core, a larger batch is no faster: its tensors outgrow what malloc reuses, and each costs fresh pages.
_PIXELS_ON_A_CORE = 2 * 224**2
_PIXELS_ON_A_GPU = 64 * 224**2
_MOST_PICTURES = 128
_BUILDING = Lock()


class Runner(NamedTuple):
    """A way to run a network.

    Attributes:
        key: Names the weights, the runtime and the precision.
        run: From pictures on the CPU to the reader's tensors, as float32 on `device`.
        batch: How many pictures it is best given at a time.
    """

    key: str
    run: Callable[[Tensor], list[Tensor]]
    batch: int
    device: torch.device


class Backbone(Frozen):
    """A frozen network for pictures."""

    @classmethod
    def saved(cls, recipe: Recipe, weights: Mapping[str, Tensor]) -> "Backbone":
        """From a model file. A large one is built only if torch must run it, since its library is slow to import."""
        large = sum(each.numel() for each in weights.values()) >= _FEWEST_WEIGHTS
        return cls(_Unbuilt(recipe, weights) if large else recipe.create())

    def built(self) -> nn.Module:
        """The network, ready to be called."""
        with _BUILDING:
            if isinstance(self.network, _Unbuilt):
                self.network = self.network.built()
            return self.network

    @cached_property
    def digest(self) -> str:
        return digest_of(self.network.state_dict())

    @cached_property
    def size(self) -> int:
        """How many weights it has."""
        return sum(each.numel() for each in self.parameters())

    def runner(self, recipe: Recipe, read: Reader, precision: str | None = None) -> Runner:
        """By default in float16 on CUDA, and on a CPU in int8, which other devices replace by float32."""
        device = device_of(self)
        if device.type == "cpu" and (precision == "int8" or (precision is None and self.size >= _FEWEST_WEIGHTS)):
            key = f"{self.digest} {recipe.key} int8 {runtime.VERSION}"
            return Runner(key, partial(self._in_runtime, f"{key} {read!r}", recipe, read), 1, device)
        precision = precision or ("float16" if device.type == "cuda" else "float32")
        precision = precision if PRECISIONS[precision] else "float32"
        return self.in_torch(read, recipe.size, precision)._replace(key=f"{self.digest} {recipe.key} {precision}")

    def _in_runtime(self, key: str, recipe: Recipe, read: Reader, pictures: Tensor) -> list[Tensor]:
        session = runtime.session_for(key, lambda: runtime.converted(self.built(), read, recipe.probe()))
        return runtime.run(session, pictures) if session else _run(self.built(), read, None, pictures)

    def in_torch(self, read: Reader, size: int, precision: str = "float32") -> Runner:
        device = device_of(self)
        batch = min(
            max((_PIXELS_ON_A_CORE if device.type == "cpu" else _PIXELS_ON_A_GPU) // size**2, 1), _MOST_PICTURES
        )
        return Runner(self.digest, partial(_run, self.built(), read, PRECISIONS[precision]), batch, device)


class _Unbuilt(nn.Module):
    """A network's weights under their usual names, without its code."""

    def __init__(self, recipe: Recipe, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.recipe = recipe
        for name, value in weights.items():
            (*path, last), owner = name.split("."), cast(nn.Module, self)
            for part in path:
                owner = cast(nn.Module, owner._modules.setdefault(part, nn.Module()))
            owner.register_parameter(last, nn.Parameter(value, requires_grad=False))

    def built(self) -> nn.Module:
        with seeded(0), torch.inference_mode(False):
            network = self.recipe.create().requires_grad_(False).eval()
            try:
                network.load_state_dict(self.state_dict(), assign=True)
            except RuntimeError as error:
                raise InputError(f"The saved network is damaged: {str(error)[:200]}. Save it again.") from error
            return network.to(device_of(self))


def digest_of(tensors: Mapping[Any, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype}".encode())
        digest.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _run(network: nn.Module, read: Reader, half: torch.dtype | None, pictures: Tensor) -> list[Tensor]:
    """Mixed precision is given up where it overflows."""
    pictures = pictures.to(next(network.parameters(), pictures), non_blocking=True)
    with torch.autocast(pictures.device.type, half, enabled=bool(half)):
        found = read(network, pictures)
    if half and not all(each.isfinite().all() for each in found):
        return _run(network, read, None, pictures)
    return [each.float() for each in found]
