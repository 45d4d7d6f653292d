"""The pixels of a slide at each level of detail: a scanner's format through OpenSlide, other TIFFs through tifffile."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Protocol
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


class Pyramid(Protocol):
    """An open slide.

    Attributes:
        size: The width and the height of what was scanned, in pixels of the finest level.
        downsamples: For each level, how many of those pixels one of its own spans.
        microns: The side of such a pixel, if it is known.
    """

    size: tuple[int, int]
    downsamples: list[float]
    microns: float | None

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        """RGBA, clear where nothing was scanned. The corner counts the finest level's pixels, and `size` its own."""


@contextmanager
def opened(path: Path) -> Iterator[tuple[Pyramid, Any]]:
    """The slide, and tifffile's series of the pages that show its tissue."""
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
            yield _PlainTiff(main), main
        else:
            with openslide.OpenSlide(path) as slide:
                yield _ScannerFile(slide), main


class _ScannerFile:
    """A scanner's own format, through OpenSlide. Some lay their scans on a canvas of the whole glass."""

    def __init__(self, slide: Any) -> None:
        def stated(name: str, default: float = 0) -> float:
            return float(slide.properties.get(f"openslide.{name}", default))

        self._slide, self._corner = slide, (int(stated("bounds-x")), int(stated("bounds-y")))
        width, height = slide.dimensions
        self.size = int(stated("bounds-width", width)), int(stated("bounds-height", height))
        self.downsamples = list(slide.level_downsamples)
        self.microns = _plausible(stated("mpp-x")) or _plausible(MICRONS_AT_1X / stated("objective-power", np.inf))

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        return self._slide.read_region((self._corner[0] + x, self._corner[1] + y), level, size)


class _PlainTiff:
    """A TIFF or OME-TIFF, in tiles or strips."""

    def __init__(self, series: Any) -> None:
        self._pages = [level.keyframe for level in series.levels]
        self.size = self._pages[0].imagewidth, self._pages[0].imagelength
        self.downsamples = [self.size[0] / page.imagewidth for page in self._pages]
        self.microns = _microns(series)
        self._piece = lru_cache(32)(_piece)

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        page, region = self._pages[level], Image.new("RGBA", size)
        x, y = (int(each / self.downsamples[level]) for each in (x, y))
        width, height = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        across = -(-page.imagewidth // width)
        tops = range(y - y % height, min(y + size[1], page.imagelength), height)
        for top, left in product(tops, range(x - x % width, min(x + size[0], page.imagewidth), width)):
            if page.databytecounts[index := top // height * across + left // width]:
                region.paste(self._piece(page, index), (left - x, top - y))
        return region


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
