"""timm's networks, from the hub's local cache or a file."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from metamed.core.modules import Frozen
from tasksets.common.errors import InputError, unknown


class Backbone(Frozen):
    """A frozen timm network."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        self._widths: list[int] = []

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, value in self.network.state_dict().items():
            digest.update(f"{name} {value.dtype}".encode())
            digest.update(value.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def stages(
        self, pictures: Tensor, chosen: list[int] | None = None, half: torch.dtype | None = None
    ) -> list[Tensor]:
        """Float32 maps `[n, width, h, w]` of the chosen stages, or the one `[n, width]` of a network that shows none.

        Args:
            pictures: Normalised, `[n, channels, size, size]`.
            half: The type for mixed precision, which is given up where it overflows.
        """
        network: Any = self.network
        pictures = pictures.to(next(network.parameters()))
        # Entered even when off, so that a caller's own autocast cannot reach the cache.
        with torch.autocast(pictures.device.type, half, enabled=bool(half)):
            if hasattr(network, "forward_intermediates"):
                found = network.forward_intermediates(pictures, indices=chosen, norm=True, intermediates_only=True)
            else:
                found = [network(pictures)]
        if half and not all(each.isfinite().all() for each in found):
            return self.stages(pictures, chosen)
        return [each.float() for each in found]

    def widths(self, channels: int, size: int) -> list[int]:
        """The width of each of `stages`."""
        from timm.models import VisionTransformer

        if type(self.network) is VisionTransformer:
            return [self.network.embed_dim] * len(self.network.blocks)
        if not self._widths:  # timm's `feature_info` is wrong for some, such as SAM's encoder.
            self._widths = [each.shape[1] for each in self.stages(torch.zeros(1, channels, size, size))]
        return self._widths


def configuration(model: str) -> Any:
    """timm's record of a model. Only plain names pass: timm would fetch "hf-hub:…" even from a model file."""
    import timm

    try:
        found = timm.models.get_pretrained_cfg(model) if timm.is_model(model) else None
    except RuntimeError:  # The architecture exists, but not with that tag.
        found = None
    if found is None:
        raise unknown("timm model", model, timm.list_pretrained())
    return found


def create(model: str, size: int, weights: Path | None) -> nn.Module:
    """The network without its classifier; with random weights if none are given."""
    import timm

    known = configuration(model)
    resized: dict[str, Any] = {"img_size": size} if known.fixed_input_size and size != known.input_size[-1] else {}
    overlay = {"file": str(weights), "custom_load": False} if weights else None
    try:
        with _refusing_gaps():
            return timm.create_model(model, bool(weights), num_classes=0, pretrained_cfg_overlay=overlay, **resized)
    except (RuntimeError, SafetensorError) as error:
        raise InputError(
            f'{weights} does not hold weights of "{model}": {str(error)[:200]}. Name the model that they belong to.'
        ) from error


@contextmanager
def _refusing_gaps() -> Iterator[None]:
    """Once it has dropped a classifier, timm leaves at random whatever else a file lacks, and only logs that."""
    logger = logging.getLogger("timm.models._builder")
    level, shown = logger.level, logger.getEffectiveLevel()

    def check(record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Missing keys"):
            raise RuntimeError(record.getMessage().partition(" discovered")[0])
        return record.levelno >= shown

    logger.setLevel(logging.INFO)
    logger.addFilter(check)
    try:
        yield
    finally:
        logger.removeFilter(check)
        logger.setLevel(level)


def shared_backbone(model: str, size: int, weights: Path) -> Backbone:
    return _shared_backbone(model, size, weights.absolute(), weights.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _shared_backbone(model: str, size: int, weights: Path, _version: int) -> Backbone:
    return Backbone(create(model, size, weights))


def local_weights(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path.")
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path} is not a .safetensors file, and other formats can run code when opened. "
            "Convert it with safetensors.torch.save_file."
        )
    return path


def repository(model: str) -> str:
    """Where the model's weights are published."""
    if not (found := configuration(model).hf_hub_id):
        raise InputError(f'"{model}" has no published weights. Give weights=FILE, or weights=False for random ones.')
    return found
