"""Bags of instances, such as a slide's patches, as one vector each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from metamed.backbones.layout import Layout, Part
from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, for_instances
from metamed.encoders.nested.base import Nested
from metamed.encoders.nested.slides import tile_occlusion
from metamed.encoders.occlusion import Occlusion
from metamed.nn.whitening import LENGTH
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.views import View
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.nested.slides import Slides

_USUAL = ("kernel", "spread")
_HIDDEN, _WAVES, _MOST_TO_FIT, _INSTANCES_A_BATCH = 64, 4096, 4000, 256


def _mean(vectors: Tensor, present: Tensor) -> Tensor:
    return (vectors * present).sum(dim=1) / present.sum(dim=1)


# From `[bags, instances, d]`, and `[bags, instances, 1]` that is false for padding, to `[bags, d]`.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": _mean,
    "max": lambda vectors, present: vectors.where(present, -torch.inf).amax(dim=1),
    "spread": lambda vectors, present: (
        _mean((vectors - _mean(vectors, present)[:, None]).square(), present) + 1e-6
    ).sqrt(),
}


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
    centre: Tensor
    scale: Tensor
    waves: Tensor
    reach: Tensor  # The instances' usual distance from their mean.

    def __init__(self, encoder: EncoderLike = None, pooling: str | Sequence[str] = _USUAL) -> None:
        super().__init__(encoder, "centre", "scale", "waves", "reach")
        self.pooling = [pooling] if isinstance(pooling, str) else list(pooling)
        for name in set(self.pooling or [""]) - {*_POOLINGS, "attention", "kernel"}:
            raise unknown("pooling", name, [*_POOLINGS, "attention", "kernel"])

    @classmethod
    def for_cohort(cls, cohort: Cohort, inner: EncoderLike = None, **settings: Any) -> Self:
        return cls(UnresolvedEncoder(inner, **settings), cls.usual_pooling)

    @property
    def fits_on_support(self) -> bool:
        return self.estimates or isinstance(self.inner, UnresolvedEncoder)

    @property
    def batch_rows(self) -> int:
        return 8

    def setup(self, cohort: Cohort) -> None:
        if self.metadata.width:
            return
        instances, usual = self._instances(cohort), dict[str, Any]()
        if isinstance(self.inner, UnresolvedEncoder) and self.inner.name_for(instances) == "pretrained":
            side = max(instances.source.as_pictures().frames(instances.rows[0]).shape[1:3])
            usual = {"size": min(224, max(56, 14 * round(side / 7))), "pools": ("mean", "core")}
        self.inner = self.settings["encoder"] = for_instances(self.inner, instances, **usual).train(self.training)
        self.initialise_inner(instances)
        self._build()
        if "kernel" in self.pooling and self.estimates:
            self.steps = 25  # It has only a few weights to learn, and each step is costly.

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        self.setup(support)
        before = None if earlier is None else self._present(earlier)
        sizes = [] if earlier is None else self._mask(earlier).sum(dim=1).tolist()
        prepared = self.inner.setup_from_support(self._instances(support), before)
        width = self.metadata.width
        self.measure_inner(prepared[[0, -1]])
        if width != self.metadata.width:
            self._build()
        inputs = self._packed(prepared, sizes + self._bags(support).flat(support.rows)[1])
        if self.estimates:
            self._fit_poolings(inputs.to(self.waves))
        return inputs

    def _build(self) -> None:
        """Create the poolings' weights, on the encoder's device."""
        width = self.metadata.width
        if "kernel" in self.pooling:
            self.waves = torch.randn(width + 1, _WAVES, generator=generator(0)).to(self.waves)
        if "attention" in self.pooling:
            self.look, self.gate = (nn.Linear(width, _HIDDEN).to(self.waves) for _ in range(2))
            self.weigh = nn.Parameter(self.waves.new_zeros(_HIDDEN))  # So it starts as the mean.

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        state, prefix = args[:2]
        if not self.metadata.width and prefix + "look.weight" in state:
            self.set_extra_state(state[prefix + "_extra_state"])
            self._build()
            self.to(state[prefix + "look.weight"].dtype)
        super()._load_from_state_dict(*args, **kwargs)

    def _bags(self, cohort: Cohort) -> Bags:
        self.check_kind(cohort)
        source = cohort.source.conformed(self.schema) if self.schema else cohort.source
        assert isinstance(source, Bags | Slides)
        return source.as_bags()

    def _instances(self, cohort: Cohort) -> Cohort:
        bags = self._bags(cohort)
        return Cohort.bare(bags.instances, bags.flat(cohort.rows)[0])

    def preload(self, cohort: Cohort) -> None:
        self.inner.preload(self._instances(cohort))

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """`[bags, most instances, 1 + d]`. The first number is 1 for an instance, and 0 for padding."""
        if views:
            raise InputError("Bags cannot be augmented. Leave the augmentation out.")
        prepared = self.inner.prepare(self._instances(cohort))
        if list(prepared.shape[1:]) != self.metadata.shape:
            raise InputError(
                f"Each instance must have the shape {self.metadata.shape}, not {list(prepared.shape[1:])}."
            )
        return self._packed(prepared, self._bags(cohort).flat(cohort.rows)[1])

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        most = max(first.shape[1], second.shape[1])
        return torch.cat([functional.pad(each, (0, 0, 0, most - each.shape[1])) for each in (first, second)])

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], list[int | pd.Index]]:
        """Batches of instances, each prepared as a bag of its own, and each bag's `Bags.places`."""
        instances = self._instances(cohort)
        self.inner.preload(instances)
        parts = np.array_split(instances.rows, len(instances.rows) // _INSTANCES_A_BATCH + 1)
        prepared = (self.inner.prepare(Cohort.bare(instances.source, rows)) for rows in parts)
        batches = (self._packed(each, [1] * len(each)) for each in prepared)
        return batches, list(map(self._bags(cohort).places, cohort.rows))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        instances, (row,) = cache(lambda: self._present(self.prepare(sample))), sample.rows

        def without(removed: Tensor) -> Tensor:
            return self._packed(instances()[(~removed).nonzero()[:, 1]], (~removed).sum(dim=1).tolist())

        if isinstance(sample.source, Slides):
            return tile_occlusion(sample.source.conformed(self.schema or sample.schema), row, without)
        names = [f"instance {number + 1}" for number in range(len(self._bags(sample).members[row]))]
        return Occlusion(names, without, alone=True)

    @property
    def layout(self) -> Layout:
        return Layout(present=Part(()), instance=self.inner_part)

    def _packed(self, instances: Tensor, sizes: list[int]) -> Tensor:
        rows = self.layout.join({"present": torch.ones(len(instances)), "instance": instances})
        return pad_sequence(list(rows.split(sizes)), batch_first=True)

    def _mask(self, inputs: Tensor) -> Tensor:
        """`[bags, most instances]`, false for padding."""
        return self.layout.split(inputs)["present"] > 0

    def _present(self, inputs: Tensor) -> Tensor:
        return self.layout.split(inputs)["instance"][self._mask(inputs)]

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        """Fit the inner encoder with no labels, since what varies within a bag may be just what tells its class."""
        some = self._some(inputs)
        self.inner.fit(some, torch.arange(len(some), device=some.device))
        self._fit_poolings(inputs)

    def _some(self, inputs: Tensor) -> Tensor:
        instances = self._present(inputs)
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
        self.inner.check_ranges(
            self._present(inputs),
            None if labels is None else labels.repeat_interleave(self._mask(inputs).sum(dim=1)),
        )

    def widen_ranges(self, inputs: Tensor) -> None:
        self.inner.widen_ranges(self._present(inputs))

    def doubts(self, cohort: Cohort) -> list[str]:
        """A bag is in doubt if most of its instances are. It gets the reason of the first of those."""
        of_instances = iter(self.inner.doubts(self._instances(cohort)))
        doubts = []
        for size in self._bags(cohort).flat(cohort.rows)[1]:
            reasons = list(filter(None, islice(of_instances, size)))
            doubts.append(f"Most of its instances are in doubt. {reasons[0]}" if 2 * len(reasons) > size else "")
        return doubts

    def plain_vectors(self, inputs: Tensor) -> Tensor:
        return _mean(*self._each(inputs, self.inner.plain_vectors))

    def _each(self, inputs: Tensor, function: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The function of each instance, `[bags, instances, d]`, and the mask `[bags, instances, 1]`.

        Padding is never encoded: it would enter a batch norm's statistics.
        """
        present = self._mask(inputs)
        vectors = function(self._present(inputs))
        return vectors.new_zeros(*present.shape, vectors.shape[1]).index_put((present,), vectors), present[..., None]

    def _pooled(self, inputs: Tensor) -> Tensor:
        vectors, present = self._each(inputs, self.inner)
        pools = _POOLINGS | {"attention": self._attended, "kernel": self._kernel}
        return torch.cat([pools[name](vectors, present) for name in self.pooling], dim=1)

    def _kernel(self, vectors: Tensor, present: Tensor) -> Tensor:
        """The mean of random Fourier features of a Gaussian kernel."""
        scaled = vectors / self.reach if self.reach.numel() else functional.normalize(vectors, dim=2)
        waves = torch.addmm(10 * self.waves[-1], 2 * scaled[present[..., 0]], self.waves[:-1]).cos()
        owners = present[..., 0].nonzero()[:, 0]
        sums = waves.new_zeros(len(vectors), waves.shape[1]).index_add(0, owners, waves)
        return LENGTH * functional.normalize(sums)

    def _attended(self, vectors: Tensor, present: Tensor) -> Tensor:
        logits = (self.look(vectors).tanh() * self.gate(vectors).sigmoid()) @ self.weigh[:, None]
        return (logits.where(present, -torch.inf).softmax(dim=1) * vectors).sum(dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        pooled = self._pooled(inputs)
        return (pooled - self.centre) * self.scale if self.scale.numel() else pooled


@register("bag-mean")
class _MeanBag(Bag):
    usual_pooling = ("mean",)


@register("bag-max")
class _MaxBag(Bag):
    usual_pooling = ("max",)


@register("bag-attention")
class _AttentionBag(Bag):
    usual_pooling = ("attention",)
