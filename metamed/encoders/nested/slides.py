"""Whole slides as one vector each, pooled while their tiles stream by."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts, short
from metamed.backbones.encode import Inputs, encode
from metamed.backbones.layout import Layout, Part
from metamed.core.modules import checksum, device_of, evaluating, trained_tensors
from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, as_encoder, for_instances
from metamed.encoders.occlusion import Occlusion
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.summaries import Summary, SummaryMetadata
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.views import View
from tasksets.inputs.nested.slides import Slides, SlideSchema, Tiles

_WAVES, _SHARPNESS = 2048, 5.0  # Tiles' vectors have unit length, and lie about 0.5 apart.
_TILES_A_BATCH = 256


@dataclass(frozen=True)
class SlideMetadata(SummaryMetadata):
    """How the first slides were cut, and a checksum of the `weights` that a summary depends on."""

    weights: int = 0
    magnification: float | str = 0
    tiles: int | None = None


@register("slide")
class Slide(Summary):
    """Encodes each tile of a slide with a frozen network, and pools their vectors as they stream by.

    It keeps their mean, standard deviation and maximum, and the mean of a kernel by which slides are alike if some of
    their tiles are. So memory does not grow with a slide's size.

    Args:
        encoder: Of the tiles, a frozen one; by default the default model.
        shrinkage: See `Whitening`.
    """

    kinds = ("slide",)
    metadata: SlideMetadata = SlideMetadata()
    inner: Any
    waves: Tensor  # [a tile's width + 1, _WAVES], with the phases last.

    def __init__(self, encoder: EncoderLike = None, *, shrinkage: float = 0.03) -> None:
        super().__init__(shrinkage, "waves")
        self.inner = as_encoder(encoder)
        self.fingerprints |= self.inner.fingerprints

    @classmethod
    def for_cohort(cls, cohort: Cohort, inner: EncoderLike = None, **settings: Any) -> Self:
        return cls(UnresolvedEncoder(inner, **settings))

    def initialise(self, cohort: Cohort) -> SlideMetadata:
        slides = self._slides(cohort)
        tiles = slides.tiles(cohort.rows[0]).take(np.arange(1))
        tile = Cohort.bare(tiles, np.arange(1))
        self.inner = self.settings["encoder"] = for_instances(self.inner, tile, pools=("mean", "spread"))
        if not isinstance(self.inner, PictureEncoder) or self.inner.keeps_inputs:
            raise InputError(
                "A slide's tiles need a frozen network. To train one, read the slides with tiles=, and give "
                "encoder=Bag(network)."
            )
        self.inner.setup(tile)
        self.inner.to(device_of(self))
        width = next(self._vectors(tiles)).shape[1]
        random = generator(0)
        frequencies = _SHARPNESS * torch.randn(width, _WAVES, generator=random)
        self.waves = torch.cat([frequencies, 2 * torch.pi * torch.rand(1, _WAVES, generator=random)])
        weights = checksum([self.waves, *trained_tensors(self.inner).values()])
        return SlideMetadata([width, width, width, _WAVES], weights, slides.magnification, slides.most)

    def build(self) -> None:
        super().build()
        self.inner.requires_grad_(False)

    def _slides(self, cohort: Cohort) -> Slides:
        assert isinstance(cohort.source, Slides)
        if not self.metadata.parts:
            return cohort.source
        return cohort.source.conformed(self.schema or SlideSchema(self.metadata.magnification, self.metadata.tiles))

    def _vectors(self, tiles: Tiles) -> Iterator[Tensor]:
        """Batches of unit vectors, on the CPU."""
        for rows in np.array_split(np.arange(len(tiles)), math.ceil(len(tiles) / _TILES_A_BATCH)):
            prepared = self.inner.prepare(Cohort.bare(tiles, rows)).to(device_of(self.inner))
            with evaluating(self.inner), torch.autocast(prepared.device.type, enabled=False):
                vectors = functional.normalize(self.inner.plain_vectors(prepared))
            yield vectors.float().cpu()

    def _kernel(self, vectors: Tensor) -> Tensor:
        waves = self.waves.float().cpu()
        with torch.autocast("cpu", enabled=False):
            return torch.addmm(waves[-1], vectors, waves[:-1]).cos_()

    def _alone(self, vectors: Tensor) -> Tensor:
        """Each tile as a slide of its own. Its standard deviation and maximum are estimated from the usual ones."""
        mean, _, top, _ = self.whitening.mean.float().cpu().split(self.metadata.parts)
        deviation = (vectors - mean).abs() * (torch.pi / 2) ** 0.5
        return torch.cat([vectors, deviation, vectors + top - mean, self._kernel(vectors)], dim=1)

    def pooled(self, batches: Iterable[Tensor]) -> Tensor:
        """One slide's summary, from its tiles' vectors."""
        count, sums, tops = 0, torch.zeros(()), torch.tensor(-torch.inf)
        for vectors in batches:
            count, tops = count + len(vectors), tops.maximum(vectors.amax(dim=0))
            terms = (vectors.double(), vectors.double().square(), self._kernel(vectors).double())
            sums = sums + torch.cat([each.sum(dim=0) for each in terms])
        mean, squares, kernel = (sums / count).split(self.metadata.parts[1:])
        return torch.cat([mean, (squares - mean.square()).clamp(min=0).sqrt(), tops, kernel]).float()

    def summarise(self, cohort: Cohort) -> Tensor:
        return encode(Inputs(self._slides(cohort), cohort.rows), _WholeSlides(self))

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], list[pd.Index]]:
        """Batches of all the slides' tiles, each prepared as a slide of its own; and where they lie."""
        slides = self._slides(cohort)
        batches = (self._alone(some) for row in cohort.rows for some in self._vectors(slides.tiles(row)))
        return batches, list(for_all(slides.places, cohort.rows))

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        slides, row = self._slides(sample), sample.rows[0]
        vectors = cache(lambda: torch.cat(list(self._vectors(slides.tiles(row)))))

        def without(removed: Tensor) -> Tensor:
            if ((~removed).sum(dim=1) == 1).all():
                return self._alone(vectors()[(~removed).nonzero()[:, 1]])
            kept = ((~each).nonzero()[:, 0].split(_TILES_A_BATCH) for each in removed)
            return torch.stack([self.pooled(vectors()[rows] for rows in batches) for batches in kept])

        return tile_occlusion(slides, row, without)


def tile_occlusion(slides: Slides, row: int, without: Callable[[Tensor], Tensor]) -> Occlusion:
    """A slide's tiles as its parts, drawn on its overview."""
    (picture, step), places = slides.thumbnail(row), slides.places(row)
    height, width, _ = np.multiply(picture.shape, step)
    boxes = np.array([[(0, 1), (y, y + side), (x, x + side)] for x, y, side in places]) / [[1], [height], [width]]
    names = [f"tile at x {x}, y {y}" for x, y, _ in places]
    return Occlusion(names, without, np.divide(picture[None], 255, dtype=np.float32), boxes.clip(max=1), alone=True)


class _WholeSlides(Extractor):
    """A slide's summary, which is cached as its tiles' features are."""

    def __init__(self, encoder: Slide) -> None:
        self.encoder, tiles = encoder, encoder.inner.make_extractor()
        self.key = f"slides {tiles.key} {short([tiles.layout, encoder.metadata])}"
        self.layout = Layout(summary=Part((sum(encoder.metadata.parts),)))

    def load(self, source: Slides, row: int) -> Tensor:
        return self.encoder.pooled(self.encoder._vectors(source.tiles(row)))

    def __call__(self, pieces: Tensor) -> Parts:
        return {"summary": pieces}

    def run(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Generator[Parts | InputError, None, None]:
        """One slide after another, since the tiles of each keep all cores busy."""
        for row in rows:
            yield each if isinstance(each := self._loaded(source, row), InputError) else self(each)
