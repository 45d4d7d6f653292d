"""Whole slides: where their tissue lies, and its tiles. Nothing but the scan's own pyramid is ever read."""

import hashlib
import math
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from threading import Lock
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasksets.common.cache import stamp
from tasksets.common.errors import InputError, optional
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import format_of
from tasksets.common.limits import MAX_PIXELS

SCANNED = "scanned"
TILE, MAX_SIDE = 224, 300_000
_MICRONS_AT_1X = 10.0
_COARSEST = 20.0  # Micrometres a pixel. Beyond it, the resolution is a printer's or a screen's.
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
        """That of a tile, in the scan's own pixels."""
        if magnification == SCANNED:
            return TILE
        if self.microns is None:
            raise InputError(
                f'"{self.path}" does not state its resolution. Export it with that, or if all slides were scanned '
                f'alike, give magnification="{SCANNED}".'
            )
        if (side := round(TILE * _MICRONS_AT_1X / float(magnification) / self.microns)) * _MOST_ENLARGED < TILE:
            raise InputError(
                f'"{self.path}" was scanned at about {_MICRONS_AT_1X / self.microns:.3g}x, too coarsely for tiles at '
                f"{float(magnification):g}x. Give a lower magnification=, or leave it out of the slides."
            )
        return side


def _reader(file: IO[bytes]) -> Any:
    return optional("tiffslide", "Slides", "slides").TiffSlide(file)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with decoding(path), path.open("rb") as file:
        yield _reader(file)


def _pages(slide: Any) -> list[Any]:
    """Those of each level, the finest first."""
    return [
        page for level in slide.ts_tifffile.series[slide.properties["tiffslide.series-index"]].levels for page in level
    ]


@lru_cache(2**14)
def _scan(path: Path, now: tuple[int, ...]) -> Scan:
    if format_of(path) != "tiff":
        raise InputError(f'"{path}" is not a slide. Give .svs or TIFF files, or read tiles as pictures with bag=.')
    with _opened(path) as slide:
        (width, height), about, pages = slide.dimensions, slide.properties, _pages(slide)
        if any(np.add(page.dataoffsets, page.databytecounts).max() > path.stat().st_size for page in pages):
            raise damaged(path, "it ends before its last tile")
        first = pages[0].keyframe
    if first.dtype != np.uint8 or first.samplesperpixel not in (3, 4):
        raise InputError(
            f'"{path}" is not a brightfield slide in 8-bit colour. Export it as one, or as tiles for bag=.'
        )
    if max(width, height) > MAX_SIDE:
        raise InputError(f'"{path}" has {width:,} x {height:,} pixels, and the limit is {MAX_SIDE:,} a side. Split it.')
    if not first.is_tiled and width * height > MAX_PIXELS // 10:
        raise InputError(f'"{path}" is large and has no tiles, so it cannot be streamed. Save it as a tiled TIFF.')
    microns, power = about["tiffslide.mpp-x"], about["tiffslide.objective-power"]
    if not (microns and microns < _COARSEST):
        microns = _MICRONS_AT_1X / float(power) if power else None
    return Scan(path, now, width, height, microns)


@lru_cache(2**14)
def digest(scan: Scan) -> str:
    """Of the finest level as it is stored, so a copy whose label was removed has the same."""
    total = hashlib.sha256()
    with _opened(scan.path) as slide:
        page = _pages(slide)[0]
        for data, _ in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts, buffersize=2**24):
            total.update(data or b"")
    return total.hexdigest()[:32]


def _region(slide: Any, box: tuple[int, int, int, int], size: tuple[int, int]) -> NDArray[np.uint8]:
    """The box (x, y, width, height) at this size, from the coarsest level that has the detail."""
    from PIL import Image

    level = slide.get_best_level_for_downsample(1.05 * box[2] / size[0])
    sides = [max(1, int(side / slide.level_downsamples[level])) for side in box[2:]]
    pixels = np.asarray(slide.read_region(box[:2], level, sides, as_array=True))[..., :3]
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))


@lru_cache(2)
def overview(scan: Scan) -> tuple[NDArray[np.uint8], int]:
    """The whole slide `[height, width, 3]`, and how many of the scan's pixels one of its own spans."""
    step = math.ceil(max(scan.width, scan.height) / _OVERVIEW)
    picture = np.empty((max(1, scan.height // step), max(1, scan.width // step), 3), np.uint8)
    with _opened(scan.path) as slide:
        block = max(1, int(_BLOCK * slide.level_downsamples[slide.get_best_level_for_downsample(1.05 * step)] / step))
        for top, left in product(*(range(0, side, block) for side in picture.shape[:2])):
            height, width = (part := picture[top : top + block, left : left + block]).shape[:2]
            part[:] = _region(slide, (left * step, top * step, width * step, height * step), (width, height))
    return picture, step


def _is_tissue(picture: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Stain is darker than the glass and has a colour. Dust, shadows and what was not scanned are grey or black."""
    darkest = picture.min(axis=2)
    bright = picture[darkest > 200]
    glass = np.percentile(bright[:: len(bright) // 10_000 + 1], 75, axis=0) if len(bright) else np.full(3, 255)
    red, green, blue = (picture[..., channel] / np.float32(glass[channel]) for channel in range(3))
    low, high = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    return (low < 0.9) & (high - low > 0.04) & (high > 0.15)


@lru_cache(2**10)
def tissue(scan: Scan, side: int) -> NDArray[np.int32]:
    """The corners `[tiles, 2]`, x and y, of the squares of a grid that hold tissue, row by row."""
    from PIL import Image

    picture, step = overview(scan)
    across, down = scan.width // side, scan.height // side
    if across and down:
        box = (0, 0, min(across * side / step, picture.shape[1]), min(down * side / step, picture.shape[0]))
        shares = Image.fromarray(np.float32(_is_tissue(picture))).resize((across, down), Image.Resampling.BOX, box)
        if len(found := np.argwhere(np.asarray(shares) >= _LEAST_TISSUE)):
            return (side * found[:, ::-1]).astype(np.int32)
    raise InputError(f'"{scan.path}" has no tile of stained tissue. Leave it out, or give a higher magnification=.')


class TileReader:
    """Keeps the last slide open for as long as it lives, since opening one takes longer than decoding a tile."""

    def __init__(self) -> None:
        self._files, self._lock = ExitStack(), Lock()
        self._open: dict[Scan, Any] = {}
        weakref.finalize(self, self._files.close)

    def read(self, scan: Scan, x: int, y: int, side: int) -> NDArray[np.uint8]:
        """`[TILE, TILE, 3]`."""
        with self._lock, decoding(scan.path):
            if scan not in self._open:
                self._open.clear()
                self._files.close()
                self._open[scan] = _reader(self._files.enter_context(scan.path.open("rb")))
            return _region(self._open[scan], (x, y, side, side), (TILE, TILE))
