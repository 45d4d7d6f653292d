"""Whole slides: where their tissue lies, and its tiles. Nothing but the scan's own pyramid is ever read."""

import hashlib
import math
import weakref
from bisect import bisect
from contextlib import ExitStack
from functools import lru_cache
from itertools import product
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from tasksets.common.cache import stamp
from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import format_of
from tasksets.scans.pyramids import MICRONS_AT_1X, Pyramid, opened

SCANNED = "scanned"
TILE, MAX_SIDE = 224, 300_000
_MOST_ENLARGED = 1.25
_OVERVIEW, _BLOCK = 2048, 2048  # The longer side of an overview, and the side of what is decoded at a time for it.
_LEAST_TISSUE = 0.25  # Of a tile.


class Scan(NamedTuple):
    """What a slide's header says. `microns` is the side of a pixel, if that is known."""

    path: Path
    stamp: tuple[int, ...]
    width: int
    height: int
    microns: float | None

    @classmethod
    def of(cls, path: Path) -> "Scan":
        with decoding(path):
            return _scan(path, stamp(path))

    def side(self, magnification: float | str) -> int:
        """The side of a tile, in the scan's own pixels."""
        if magnification == SCANNED:
            return TILE
        if self.microns is None:
            raise InputError(
                f'"{self.path}" does not state its resolution. Export it with that, or if all slides were scanned '
                f'alike, give magnification="{SCANNED}".'
            )
        if (side := round(TILE * MICRONS_AT_1X / float(magnification) / self.microns)) * _MOST_ENLARGED < TILE:
            raise InputError(
                f'"{self.path}" was scanned at about {MICRONS_AT_1X / self.microns:.3g}x, too coarsely for tiles at '
                f"{float(magnification):g}x. Give a lower magnification=, or leave it out of the slides."
            )
        return side


@lru_cache(2**14)
def _scan(path: Path, now: tuple[int, ...]) -> Scan:
    if format_of(path) != "tiff":
        raise InputError(f'"{path}" is not a slide. Give .svs or TIFF files, or read tiles as pictures with bag=.')
    with opened(path) as slide:
        pages = (page for level in slide.series.levels for page in level)
        if any(np.add(page.dataoffsets, page.databytecounts).max() > path.stat().st_size for page in pages):
            raise damaged(path, "it ends before its last tile")
    width, height = slide.size
    if max(width, height) > MAX_SIDE:
        raise InputError(f'"{path}" has {width:,} x {height:,} pixels, and the limit is {MAX_SIDE:,} a side. Split it.')
    return Scan(path, now, width, height, slide.microns)


@lru_cache(2**14)
def digest(scan: Scan) -> str:
    """A digest of the finest level as it is stored, so a copy whose label was removed has the same."""
    total = hashlib.sha256()
    with decoding(scan.path), opened(scan.path) as slide:
        page = slide.series.keyframe
        for data, _ in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts, buffersize=2**24):
            total.update(data or b"")
    return total.hexdigest()[:32]


def _region(slide: Pyramid, x: int, y: int, step: float, size: tuple[int, int]) -> Image.Image:
    """An RGBA picture from the corner (x, y), each pixel of which spans `step` of the scan's own.

    It comes from the coarsest level that has the detail, in blocks, so that memory does not grow with `step`.
    """
    level = max(bisect(slide.downsamples, 1.05 * step) - 1, 0)
    region, factor = Image.new("RGBA", size), step / slide.downsamples[level]
    block = max(1, int(_BLOCK / factor))
    for left, top in product(*(range(0, side, block) for side in size)):
        width, height = min(block, size[0] - left), min(block, size[1] - top)
        sides = max(1, int(width * factor + 1e-6)), max(1, int(height * factor + 1e-6))
        part = slide.read(x + round(left * step), y + round(top * step), level, sides)
        region.paste(part.resize((width, height), Image.Resampling.BOX), (left, top))
    return region


def on_glass(region: Image.Image) -> NDArray[np.uint8]:
    """An RGBA picture as `[height, width, 3]`, white where nothing was scanned."""
    return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, "white"), region))[..., :3]


@lru_cache(2)
def overview(scan: Scan) -> tuple[Image.Image, int]:
    """The whole slide as RGBA, and how many of the scan's pixels one of its own spans."""
    step = math.ceil(max(scan.width, scan.height) / _OVERVIEW)
    with decoding(scan.path), opened(scan.path) as slide:
        return _region(slide, 0, 0, step, (max(1, scan.width // step), max(1, scan.height // step))), step


def _is_tissue(region: Image.Image) -> NDArray[np.bool_]:
    """Where there is stain, which is darker than the glass and has a colour. Dust and shadows are grey or black."""
    # Blurred, the glass's noise cannot pass for a pale stain.
    bands = np.array(region.filter(ImageFilter.BoxBlur(1)).split())
    colours, scanned = bands[:3], bands[3] == 255
    bright = colours[:, scanned & (colours.min(axis=0) > 200)].T
    glass = np.percentile(bright[:: len(bright) // 10_000 + 1], 90, axis=0) if len(bright) else 255
    relative = colours / np.reshape(np.float32(glass), (-1, 1, 1))
    low, high = relative.min(axis=0), relative.max(axis=0)
    return scanned & (low < 0.96) & (high - low > 0.03) & (high > 0.15)


@lru_cache(2**10)
def tissue(scan: Scan, side: int) -> NDArray[np.int32]:
    """The corners `[tiles, 2]`, x and y, of the squares of a grid that hold tissue, row by row."""
    picture, step = overview(scan)
    across, down = scan.width // side, scan.height // side
    if across and down:
        box = (0, 0, min(across * side / step, picture.width), min(down * side / step, picture.height))
        proportions = Image.fromarray(np.float32(_is_tissue(picture))).resize((across, down), Image.Resampling.BOX, box)
        if len(found := np.argwhere(np.asarray(proportions) >= _LEAST_TISSUE)):
            return (side * found[:, ::-1]).astype(np.int32)
    raise InputError(f'"{scan.path}" has no tile of stained tissue. Leave it out, or give a higher magnification=.')


class TileReader:
    """A reader that keeps the last slide open, since opening one takes longer than decoding a tile."""

    def __init__(self) -> None:
        self._files, self._lock = ExitStack(), Lock()
        self._open: dict[Scan, Pyramid] = {}
        weakref.finalize(self, self._files.close)

    def read(self, scan: Scan, x: int, y: int, side: int) -> NDArray[np.uint8]:
        """The tile `[TILE, TILE, 3]` with this corner and side, in the scan's own pixels."""
        with self._lock, decoding(scan.path):
            if scan not in self._open:
                self._open.clear()
                self._files.close()
                self._open[scan] = self._files.enter_context(opened(scan.path))
            return on_glass(_region(self._open[scan], x, y, side / TILE, (TILE, TILE)))
