"""The pixels of a slide at each level of detail: a scanner's format through OpenSlide, other TIFFs through tifffile."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tasksets.common.errors import InputError, optional
from tasksets.common.limits import MAX_PIXELS
from tasksets.scans import tiff
from tasksets.scans.volumes import MILLIMETRES

MICRONS_AT_1X = 10.0
_COARSEST = 20.0  # Micrometres a pixel. Beyond it, the resolution is a printer's or a screen's.
_NOT_TISSUE = re.compile(r"\b(label|macro|thumbnail|overview|preview)\b", re.IGNORECASE)


class Pyramid(NamedTuple):
    """An open slide.

    Attributes:
        series: tifffile's series of the pages that show its tissue.
        size: The width and the height of what was scanned, in pixels of the finest level.
        downsamples: For each level, how many of those pixels one of its own spans.
        microns: The side of such a pixel, if it is known.
        read: From x, y, a level and a size to RGBA, which is clear where nothing was scanned. The corner counts the
            finest level's pixels, and the size that level's own.
    """

    series: Any
    size: tuple[int, int]
    downsamples: list[float]
    microns: float | None
    read: Callable[..., Image.Image]


@contextmanager
def opened(path: Path) -> Iterator[Pyramid]:
    import tifffile

    openslide = optional("openslide", "Slides", "slides")
    with tifffile.TiffFile(path) as file:
        scans = [series for series in file.series if not _NOT_TISSUE.search(series.name.replace("_", " "))]
        if not scans:
            raise InputError(f'"{path}" holds no scan of tissue, only a label or an overview. Export it again.')
        main = max(scans, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)
        if main.dtype != np.uint8 or main.keyframe.samplesperpixel not in (3, 4):
            raise InputError(
                f'"{path}" is not a brightfield slide in 8-bit colour. Export it as one, or as tiles for bag=.'
            )
        # As a generic TIFF, OpenSlide would read the first picture whatever it shows, and no pyramid of an OME-TIFF.
        if openslide.OpenSlide.detect_format(path) in (None, "generic-tiff"):
            _check_plain(path, main, scans)
            yield _plain_tiff(main)
        else:
            with openslide.OpenSlide(path) as slide:
                yield _scanner_file(slide, main)


def _scanner_file(slide: Any, series: Any) -> Pyramid:
    """A scanner's own format, through OpenSlide. Some lay their scans on a canvas of the whole glass."""

    def stated(name: str, default: float = 0) -> float:
        return float(slide.properties.get(f"openslide.{name}", default))

    def read(x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        return slide.read_region((int(stated("bounds-x")) + x, int(stated("bounds-y")) + y), level, size)

    width, height = slide.dimensions
    size = int(stated("bounds-width", width)), int(stated("bounds-height", height))
    microns = _plausible(stated("mpp-x")) or _plausible(MICRONS_AT_1X / stated("objective-power", np.inf))
    return Pyramid(series, size, slide.level_downsamples, microns, read)


def _plain_tiff(series: Any) -> Pyramid:
    """A TIFF or OME-TIFF, in tiles or strips."""
    pages, piece = [level.keyframe for level in series.levels], lru_cache(32)(_piece)
    downsamples = [pages[0].imagewidth / page.imagewidth for page in pages]

    def read(x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        page, region = pages[level], Image.new("RGBA", size)
        x, y = int(x / downsamples[level]), int(y / downsamples[level])
        width, height = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        across = math.ceil(page.imagewidth / width)
        tops = range(y - y % height, min(y + size[1], page.imagelength), height)
        for top, left in product(tops, range(x - x % width, min(x + size[0], page.imagewidth), width)):
            if page.databytecounts[index := top // height * across + left // width]:
                region.paste(piece(page, index), (left - x, top - y))
        return region

    return Pyramid(series, (pages[0].imagewidth, pages[0].imagelength), downsamples, _microns(series), read)


def _piece(page: Any, index: int) -> Image.Image:
    """One tile or strip. Where the colours are stored apart, all pieces of one colour come before the next's."""
    step = len(page.dataoffsets) // page.shaped[0]
    stored = page.parent.filehandle.read_segments(
        page.dataoffsets[index::step], page.databytecounts[index::step], sort=False
    )
    pixels: NDArray[np.uint8] = np.dstack(
        [page.decode(data, index, jpegtables=page.jpegtables)[0][0] for data, _ in stored]
    )
    if page.photometric == tiff.YCBCR and page.compression not in tiff.JPEG:  # JPEG's come as RGB.
        return Image.merge("YCbCr", Image.fromarray(pixels).split()).convert("RGB")
    return Image.fromarray(pixels if tiff.has_alpha(page) else pixels[..., :3])


def _check_plain(path: Path, main: Any, scans: list[Any]) -> None:
    page = main.keyframe
    if not page.is_tiled and page.imagewidth * page.imagelength > MAX_PIXELS // 10:
        raise InputError(f'"{path}" is large and has no tiles, so it cannot be streamed. Save it as a tiled TIFF.')
    if (count := len(main) + sum(_is_scene(each, main) for each in scans if each is not main)) > 1:
        raise InputError(
            f'"{path}" holds {count} scanned regions or planes. Export each as a file, and give them one bag=.'
        )


def _is_scene(series: Any, main: Any) -> bool:
    """Whether a further picture is another scanned region, and no coarser copy or photograph of the glass."""
    page, first = series.keyframe, main.keyframe
    if page.is_reduced or page.is_tiled != first.is_tiled:
        return False
    same_outline = abs(page.imagelength - first.imagelength * page.imagewidth / first.imagewidth) < 2
    as_fine = bool(_microns(series)) and _microns(series) == _microns(main)
    return as_fine or not same_outline or page.imagewidth == first.imagewidth


def _microns(series: Any) -> float | None:
    """The side of a pixel, from OME's description of this picture or else from the TIFF's own tags."""
    file, page = series.parent, series.keyframe
    if series.kind == "ome":
        pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")[file.series.index(series)]
        unit = MILLIMETRES.get(pixels.get("PhysicalSizeXUnit", "um").casefold(), 1.0)
        if microns := _plausible(1000 * unit * float(pixels.get("PhysicalSizeX", 0))):
            return microns
    per_micron = page.get_resolution("MICROMETER")[0]
    return _plausible(1 / per_micron) if per_micron else None


def _plausible(microns: float) -> float | None:
    return microns if 0 < microns < _COARSEST else None
