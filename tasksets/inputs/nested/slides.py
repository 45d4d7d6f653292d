"""Whole slides as inputs, each a bag of its tissue's tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import for_all
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.base import Draft, PictureSource, Rows, Schema, Source
from tasksets.inputs.files.listings import FileSchema
from tasksets.inputs.lists import ListSource
from tasksets.inputs.nested.bags import Bags
from tasksets.inputs.pictures import PictureSchema
from tasksets.scans.scaling import Pixels
from tasksets.scans.slides import SCANNED, Scan, TileReader, digest, on_glass, overview, tissue

_USUAL_MAGNIFICATION = 20.0
_READING = "v2"  # Part of every key. Change it when a slide would give other tiles than those that are cached.


@dataclass(frozen=True, eq=False, repr=False)
class Tiles(ListSource, PictureSource):
    """Squares of slides, each read when it is needed. An item is a `Scan`, and then x, y and the side."""

    reader: TileReader = field(default_factory=TileReader)

    @property
    def index(self) -> pd.MultiIndex:
        """Each tile's top left corner and its side, in the scan's own pixels."""
        return pd.MultiIndex.from_tuples([tile[1:] for tile in self.items], names=["x", "y", "size"])

    def frames(self, row: int, window: str | None = None) -> Pixels:
        return np.divide(self.reader.read(*self.items[row])[None], 255, dtype=np.float32)

    def keys(self, rows: Rows) -> list[str]:
        return [f"{digest(scan)} {_READING} {x} {y} {side}" for scan, x, y, side in self.at(rows)]


class _TileBags(Bags):
    instances: Tiles

    def places(self, row: int) -> pd.Index:
        return self.instances.take(self.items[row]).index


@dataclass(frozen=True, eq=False, repr=False)
class Slides(ListSource):
    """Slides whose files stay on disk. Their tissue is found when it is first needed.

    Attributes:
        most: How many tiles to take of each; None for all.
        stated: Whether the user gave the magnification, so that a model may not use another unsaid.
    """

    kind = "slide"
    magnification: float | str
    most: int | None = None
    stated: bool = False

    @property
    def schema(self) -> "SlideSchema":
        return SlideSchema(self.magnification, self.most)

    def tiles(self, row: int) -> Tiles:
        scan = Scan.of(self.items[row])
        corners = tissue(scan, side := scan.side(self.magnification))
        if self.most and len(corners) > self.most:
            # One at random from each stretch. A fixed stride could fall into step with the rows.
            edges = np.linspace(0, len(corners), self.most + 1).astype(int)
            corners = corners[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
        return Tiles([(scan, x, y, side) for x, y in corners.tolist()], keep=self.keep)

    def load(self, row: int) -> Tiles:
        return self.tiles(row)

    def places(self, row: int) -> pd.MultiIndex:
        return self.tiles(row).index

    def thumbnail(self, row: int) -> tuple[NDArray[np.uint8], int]:
        """The whole slide `[height, width, 3]`, and how many of the scan's pixels one of its own spans."""
        picture, step = overview(Scan.of(self.items[row]))
        return on_glass(picture), step

    def as_bags(self) -> Bags:
        return self._bags

    @cached_property
    def _bags(self) -> Bags:
        each = for_all(self.tiles, range(len(self)), "Finding tissue")
        tiles = each[0].concatenate(each)
        return _TileBags(np.split(np.arange(len(tiles)), np.cumsum(list(map(len, each)))[:-1]), tiles)

    def concatenate(self, sources: Sequence["Slides"]) -> Source:
        if len({(source.magnification, source.most) for source in sources}) > 1:
            raise InputError("These slides are cut in different ways. Read all with one magnification= and tiles=.")
        return super().concatenate(sources)

    def conformed(self, schema: Schema, keep: bool = False) -> "Slides":
        """These slides at the model's magnification, and with its number of tiles unless they have their own."""
        if not isinstance(schema, SlideSchema):
            return self
        if self.stated and self.magnification != schema.magnification:
            raise InputError(
                f"The model was made with magnification={schema.magnification}, so "
                f"magnification={self.magnification} cannot apply. Leave it out."
            )
        wanted = replace(self, magnification=schema.magnification, most=self.most or schema.tiles)
        return self if wanted.schema == self.schema else wanted  # This one may have found its tiles already.

    def keys(self, rows: Rows) -> list[str]:
        sides = (Scan.of(self.items[row]).side(self.magnification) for row in rows)
        return [
            f"{each} {_READING} {side} {self.most}" for each, side in zip(self.identities(rows), sides, strict=True)
        ]

    def identities(self, rows: Rows) -> list[str | None]:
        return list(for_all(lambda row: digest(Scan.of(self.items[row])), rows, "Reading slides"))

    def notes(self) -> dict[str, str]:
        at = "the resolution of each scan" if self.magnification == SCANNED else f"{self.magnification:g}x"
        return {"tiles": f"{f'up to {self.most:,}' if self.most else 'all'} of a slide's tissue, at {at}"}

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"kind": self.kind, "magnification": self.magnification, "tiles": self.most}


@register(Slides.kind)
@dataclass(frozen=True)
class SlideSchema(FileSchema):
    """Reads slides' files, folders and sheets that list them, and cuts them as the training slides were cut."""

    default_encoder = "slide"
    noun, description = "slide", "slides"
    suffixes, shared_suffixes = (".svs", ".scn", ".ndpi"), (".tif", ".tiff", ".btf")
    spellings, keywords = ("slide", "slidefile", "slidepath", "wsi"), ("magnification", "tiles")
    magnification: float | str = _USUAL_MAGNIFICATION
    tiles: int | None = None
    inner: Schema = field(default_factory=PictureSchema)

    @classmethod
    def of_files(cls, files: Sequence[Path], options: Options, keep: object = None) -> Slides:
        magnification = _USUAL_MAGNIFICATION if options.magnification is None else options.magnification
        if magnification != SCANNED:
            magnification = _above_zero("magnification", str(magnification).lower().removesuffix("x"))
        most = None if options.tiles is None else math.ceil(_above_zero("tiles", options.tiles))
        return Slides(files, magnification, most, stated=options.magnification is not None, keep=keep)

    @classmethod
    def check_files(cls, source: Slides) -> None:
        for_all(lambda file: Scan.of(file).side(source.magnification), source.items, "Reading headers")

    def read(self, x: Any, options: Options) -> Draft:
        if options.magnification is None:
            options = replace(options, magnification=self.magnification)
        draft = super().read(x, options)
        return replace(draft, source=draft.source.conformed(self))


def _above_zero(keyword: str, value: Any) -> float:
    if not 0 < (number := float(pd.to_numeric(value, errors="coerce"))) < math.inf:
        raise InputError(f'{keyword}="{value}" is not a number above 0. Give one, such as 20.')
    return number
