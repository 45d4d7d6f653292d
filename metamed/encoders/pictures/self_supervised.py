"""What `pretrain` returns: a network that has learned from unlabelled pictures, frozen."""

import copy
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from metamed import storage
from metamed.backbones.base import short
from metamed.backbones.networks import Backbone
from metamed.core.output import PathLike
from metamed.core.registry import register
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.convnets import Conv4, ResNet12
from metamed.encoders.pictures.extractors import Features, Pooled
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.encoders.whitened import Whitened
from metamed.nn.fitted import Record
from metamed.nn.whitening import Whitening
from metamed.storage.companion import write_model
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def stages(network: nn.Module, pictures: Tensor) -> list[Tensor]:
    """A trainable encoder's maps `[n, d, h, w]`, shallowest first. One of unknown build gives its vector as a map."""
    if isinstance(network, Conv4 | ResNet12):
        maps = [pictures.contiguous(memory_format=torch.channels_last)]
        for block in network.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]
    if isinstance(network, Pretrained):
        return network.recipe.stages()(network.backbone, pictures)
    return [network(pictures)[:, :, None, None]]


def _chosen_stages(chosen: list[int], network: PictureEncoder, pictures: Tensor) -> list[Tensor]:
    maps = stages(network, pictures)
    return [maps[stage] for stage in chosen]


@dataclass(frozen=True)
class PretrainingResults:
    """The arguments that `pretrain` was given, and how it went.

    Attributes:
        before, after: How much the network's vectors vary: their "spread", and in how many "directions".
        collapsed: Whether they ended up all alike, or along one line.
        run: The name of its fingerprints in a run folder.
    """

    objective: dict[str, float] = field(default_factory=dict)
    augment: str | None = None
    steps: int = 0
    batch: int = 0
    lr: float | None = None
    seed: int = 0
    processes: int = 1
    samples: int = 0
    before: dict[str, float] = field(default_factory=dict)
    after: dict[str, float] = field(default_factory=dict)
    collapsed: bool = False
    run: str = ""


class _Record(Record):
    metadata: PretrainingResults = PretrainingResults()


@register("self-taught")
class SelfSupervised(Whitened, PictureEncoder):
    """A frozen network that is read at several depths, cached and whitened, as the default encoder is.

    Args:
        network: The encoder that `pretrain` trained.
        read: The stages to read, by position, each with a pool of `Pretrained`'s.
        parts: The length of each of those vectors.
        shrinkage: See `Whitening`.

    Attributes:
        record: How pretraining went, as `PretrainingResults` in `record.metadata`.
    """

    def __init__(
        self,
        network: PictureEncoder,
        read: tuple[tuple[int, str], ...],
        parts: tuple[int, ...],
        shrinkage: float = 0.003,
    ) -> None:
        super().__init__(network.channels, network.size, network.window)
        self._pooled, self.whitening, self.record = Pooled(tuple(read)), Whitening(parts, shrinkage), _Record()
        self._hold(network)

    @classmethod
    @torch.no_grad()
    def of(cls, network: PictureEncoder, pictures: Tensor) -> Self:
        """Freeze a network, to be read at up to four depths. `pictures` show it the sizes of its maps."""
        maps = stages(network.eval(), pictures)
        depths = sorted({math.ceil(len(maps) * quarter / 4) - 1 for quarter in (1, 2, 3, 4)})
        # The middle of a small map is all of it, and a single position has no spread.
        least_side = {"mean": 1, "spread": 2, "centre": 4, "centre spread": 4, "core": 6}
        read = [(at, pool) for at in depths for pool, side in least_side.items() if maps[at].shape[-1] >= side]
        return cls(network, tuple(read), tuple(maps[at].shape[1] for at, _ in read)).to(pictures.device)

    @classmethod
    def for_cohort(cls, cohort: Cohort, **settings: object) -> Self:
        raise InputError("A self-taught encoder comes from pretrain. Give what that returned, or the file it wrote.")

    def _hold(self, network: Any) -> None:
        # The settings name the very module that copies share, or each copy would duplicate the weights.
        self.backbone = self.settings["network"] = Backbone(network)

    def unshare(self) -> None:
        self._hold(copy.deepcopy(self.backbone.network))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if weights := storage.under(f"{prefix}backbone.network.", state):
            network = copy.deepcopy(self.backbone.network)
            network.load_state_dict(weights)  # A timm model is built only now, and so must be frozen afterwards.
            self._hold(network)
        super()._load_from_state_dict(state, prefix, *rest)

    def unfrozen(self) -> PictureEncoder:
        """A copy of the network alone, for a learner to train further."""
        network: Any = copy.deepcopy(self.backbone.network).requires_grad_()
        network.fingerprints = self.fingerprints
        return network

    def make_extractor(self) -> Features:
        pooled = self._pooled
        shapes = {stage: (width,) for stage, width in zip(pooled.stages, self.whitening.parts, strict=True)}
        runner = self.backbone.in_torch(partial(_chosen_stages, sorted(shapes)), self.pixels.size)
        key = f"{runner.key} {short(storage.describe(self.backbone))}"
        return Features(self.pixels, runner._replace(key=key), shapes, {"pooled": pooled})

    def save(self, path: PathLike) -> None:
        """Write a file, which `load` opens offline, and the commands take as `--encoder`."""
        values = {"tree": storage.describe(self)} | storage.prefixed("encoder.", storage.values_of(self))
        write_model(path, storage.Stored("encoder", values), self.fingerprints)

    @staticmethod
    def restored(stored: storage.Stored, modules: dict[str, Any]) -> "SelfSupervised":
        encoder: SelfSupervised = storage.construct(stored.values["tree"], modules)
        encoder.load_state_dict(storage.state_dict_of(stored.under("encoder.")))
        return encoder.eval()
