"""Bags of instances, such as a slide's patches, as one vector each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, for_instances
from metamed.encoders.nested.base import Nested
from metamed.encoders.nested.slides import tile_occlusion
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.pictures.base import first_frames
from metamed.nn.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.views import View
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.nested.slides import Slides

_USUAL = ("kernel", "spread")
_HIDDEN, _WAVES, _MOST_TO_FIT, _INSTANCES_A_BATCH = 64, 4096, 4000, 256


# From one bag's vectors `[instances, d]` to `[d]`.
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": partial(torch.mean, dim=0),
    "max": partial(torch.amax, dim=0),
    "spread": lambda vectors: (vectors.var(dim=0, correction=0) + 1e-6).sqrt(),
}
_NAMES = {*_POOLINGS, "attention", "kernel"}


@register("bag")
class Bag(Nested):
    """Encodes each instance, and pools over the bag. A bag may have any number of them, in any order.

    Args:
        encoder: Of the instances. By default what suits them; for pictures, the mean pool of the default model, at
            about twice their size.
        pooling: One or more of "mean", "max", "spread" (standard deviation); "attention", which is gated (Ilse et al.,
            2018) and is learned in training; and "kernel", by which bags are alike if some of their instances are
            (Gärtner et al., 2002).
    """

    kinds = ("bag", "slide")
    usual_pooling: ClassVar[Sequence[str]] = _USUAL
    batch_rows = 8
    centre: Tensor
    scale: Tensor
    waves: Tensor
    reach: Tensor  # The instances' usual distance from their mean.

    def __init__(self, encoder: EncoderLike = None, pooling: str | Sequence[str] = _USUAL) -> None:
        super().__init__(encoder, "centre", "scale", "waves", "reach")
        self.pooling = [pooling] if isinstance(pooling, str) else list(pooling)
        for name in set(self.pooling or [""]) - _NAMES:
            raise unknown("pooling", name, _NAMES)
        if "attention" in self.pooling:
            self.weigh = nn.Parameter(torch.zeros(_HIDDEN))  # So it starts as the mean.

    @classmethod
    def for_cohort(cls, cohort: Cohort, inner: EncoderLike = None, **settings: Any) -> Self:
        return cls(UnresolvedEncoder(inner, **settings), cls.usual_pooling)

    @property
    def fits_on_support(self) -> bool:
        return self.estimates or isinstance(self.inner, UnresolvedEncoder)

    def setup(self, cohort: Cohort) -> None:
        if self.metadata.width:
            return
        instances, usual = self.inner_cohort(cohort), {}
        if isinstance(self.inner, UnresolvedEncoder) and self.inner.name_for(instances) == "pretrained":
            side = max(first_frames(instances).shape[1:3])
            usual = {"size": min(224, max(56, 14 * round(side / 7))), "pools": ("mean", "core")}
        self.inner = self.settings["encoder"] = for_instances(self.inner, instances, **usual).train(self.training)
        self.initialise_inner(instances)
        self._build()
        if "kernel" in self.pooling and self.estimates:
            self.steps = 25  # It has only a few weights to learn, and each step is costly.

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        self.setup(support)
        before, sizes = (None, []) if earlier is None else self._unpacked(earlier)
        prepared = self.inner.setup_from_support(self.inner_cohort(support), before)
        width = self.metadata.width
        self.measure_inner(prepared[[0, -1]])
        if width != self.metadata.width:
            self._build()
        inputs = self._packed(prepared, sizes + self._sizes(support))
        if self.estimates:
            self._fit_poolings(inputs.to(self.waves))
        return inputs

    def _build(self) -> None:
        """Create the weights whose size is that of the instances' vectors, on the encoder's device."""
        width = self.metadata.width
        if "kernel" in self.pooling:
            self.waves = torch.randn(width + 1, _WAVES, generator=generator(0)).to(self.waves)
        if "attention" in self.pooling:
            self.look, self.gate = (nn.Linear(width, _HIDDEN).to(self.weigh) for _ in range(2))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if not self.metadata.width and prefix + "look.weight" in state:
            self.set_extra_state(state[prefix + "_extra_state"])
            self._build()
        super()._load_from_state_dict(state, prefix, *rest)

    def _bags(self, cohort: Cohort) -> Bags:
        self.check_kind(cohort)
        source = cohort.source.conformed(self.schema) if self.schema else cohort.source
        assert isinstance(source, Bags | Slides)
        return source.as_bags()

    def inner_cohort(self, cohort: Cohort) -> Cohort:
        bags = self._bags(cohort)
        return Cohort.bare(bags.instances, bags.flat(cohort.rows)[0])

    def _sizes(self, cohort: Cohort) -> list[int]:
        return self._bags(cohort).flat(cohort.rows)[1]

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """`[bags, most instances, 1 + d]`. The first number is 1 for an instance, and 0 for padding."""
        if views:
            raise InputError("Bags cannot be augmented. Leave the augmentation out.")
        prepared = self.inner.prepare(self.inner_cohort(cohort))
        if list(prepared.shape[1:]) != self.metadata.shape:
            raise InputError(
                f"Each instance must have the shape {self.metadata.shape}, not {list(prepared.shape[1:])}."
            )
        return self._packed(prepared, self._sizes(cohort))

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        return pad_sequence([*first, *second], batch_first=True)

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], list[int | pd.Index]]:
        """Batches of instances, each prepared as a bag of its own, and each bag's `Bags.places`."""
        instances = self.inner_cohort(cohort)
        self.inner.preload(instances)
        parts = np.array_split(instances.rows, len(instances.rows) // _INSTANCES_A_BATCH + 1)
        prepared = (self.inner.prepare(Cohort.bare(instances.source, rows)) for rows in parts)
        batches = (self._packed(each, [1] * len(each)) for each in prepared)
        return batches, list(map(self._bags(cohort).places, cohort.rows))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        instances = cache(lambda: self._unpacked(self.prepare(sample))[0])

        def without(removed: Tensor) -> Tensor:
            return self._packed(instances()[(~removed).nonzero()[:, 1]], (~removed).sum(dim=1).tolist())

        if isinstance(sample.source, Slides):
            return tile_occlusion(sample.source.conformed(self.schema or sample.schema), sample.rows[0], without)
        names = [f"instance {number + 1}" for number in range(sum(self._sizes(sample)))]
        return Occlusion(names, without, alone=True)

    def _packed(self, instances: Tensor, sizes: list[int]) -> Tensor:
        """Prepared bags, from their prepared instances one after another, and how many each has."""
        rows = torch.cat([torch.ones(len(instances), 1), instances.flatten(1)], dim=1)
        return pad_sequence(list(rows.split(sizes)), batch_first=True)

    def _unpacked(self, inputs: Tensor) -> tuple[Tensor, list[int]]:
        """The reverse of `_packed`. Padding is never encoded: it would enter a batch norm's statistics."""
        present = inputs[..., 0] > 0
        return inputs[..., 1:][present].unflatten(1, self.metadata.shape), present.sum(dim=1).tolist()

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        """Fit the inner encoder with no labels, since what varies within a bag may be just what tells its class."""
        some = self._some(inputs)
        self.inner.fit(some, torch.arange(len(some), device=some.device))
        self._fit_poolings(inputs)

    def _some(self, inputs: Tensor) -> Tensor:
        """A sample of the instances, spread evenly over all bags."""
        instances, _ = self._unpacked(inputs)
        return instances[torch.linspace(0, len(instances) - 1, min(len(instances), _MOST_TO_FIT)).long()]

    @torch.no_grad()
    def _fit_poolings(self, inputs: Tensor) -> None:
        """Estimate the statistics that centre each pooling's vector, and give all the same variance."""
        self.reach = (self.inner(self._some(inputs)).var(dim=0, correction=0).sum() + 1e-8).sqrt()
        pooled = torch.cat([self._pooled(each) for each in inputs.split(self.batch_rows)])
        widths = [self.waves.shape[1] if name == "kernel" else self.metadata.width for name in self.pooling]
        variances = pooled.var(dim=0, correction=0).split(widths)
        scales = [LENGTH * (each.sum() * len(widths) + 1e-8).rsqrt().expand_as(each) for each in variances]
        self.centre, self.scale = pooled.mean(dim=0), torch.cat(scales)

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        instances, sizes = self._unpacked(inputs)
        if labels is not None:
            labels = labels.repeat_interleave(labels.new_tensor(sizes))
        self.inner.check_ranges(instances, labels)

    def widen_ranges(self, inputs: Tensor) -> None:
        self.inner.widen_ranges(self._unpacked(inputs)[0])

    def doubts(self, cohort: Cohort) -> list[str]:
        """A bag is in doubt if most of its instances are. It gets the reason of the first of those."""
        of_instances = iter(self.inner.doubts(self.inner_cohort(cohort)))
        doubts = []
        for size in self._sizes(cohort):
            reasons = list(filter(None, islice(of_instances, size)))
            doubts.append(f"Most of its instances are in doubt. {reasons[0]}" if 2 * len(reasons) > size else "")
        return doubts

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        instances, sizes = self._unpacked(inputs)
        return _by_bag(_POOLINGS["mean"], self.inner.plain_vectors(instances), sizes)

    def _pooled(self, inputs: Tensor) -> Tensor:
        instances, sizes = self._unpacked(inputs)
        vectors, pools = self.inner(instances), _POOLINGS | {"attention": self._attended}
        parts = [
            self._kernel(vectors, sizes) if name == "kernel" else _by_bag(pools[name], vectors, sizes)
            for name in self.pooling
        ]
        return torch.cat(parts, dim=1)

    def _kernel(self, vectors: Tensor, sizes: list[int]) -> Tensor:
        """Each bag's mean of random Fourier features of a Gaussian kernel."""
        scaled = vectors / self.reach if self.reach.numel() else functional.normalize(vectors)
        waves = torch.addmm(10 * self.waves[-1], 2 * scaled, self.waves[:-1]).cos()
        return LENGTH * functional.normalize(_by_bag(_POOLINGS["mean"], waves, sizes))

    def _attended(self, vectors: Tensor) -> Tensor:
        logits = (self.look(vectors).tanh() * self.gate(vectors).sigmoid()) @ self.weigh
        return logits.softmax(dim=0) @ vectors

    def forward(self, inputs: Tensor) -> Tensor:
        pooled = self._pooled(inputs)
        return (pooled - self.centre) * self.scale if self.scale.numel() else pooled


def _by_bag(pool: Callable[[Tensor], Tensor], vectors: Tensor, sizes: list[int]) -> Tensor:
    """The instances' vectors `[n, d]`, pooled to `[bags, d]`."""
    return torch.stack([pool(bag) for bag in vectors.split(sizes)])


@register("bag-mean")
class _MeanBag(Bag):
    usual_pooling = ("mean",)


@register("bag-max")
class _MaxBag(Bag):
    usual_pooling = ("max",)


@register("bag-attention")
class _AttentionBag(Bag):
    usual_pooling = ("attention",)
