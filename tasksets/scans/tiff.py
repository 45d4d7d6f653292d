"""TIFF, whose pages may be frames, channels, thumbnails or the levels of a pyramid. tifffile tells which."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding
from tasksets.common.limits import check_size
from tasksets.scans import pictures
from tasksets.scans.scaling import Pixels, between

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, YCBCR = 0, 1, 2, 3, 6  # PhotometricInterpretation
JPEG = (6, 7, 33007, 34892)  # Compression
_PREMULTIPLIED, _ALPHA = 1, 2  # ExtraSamples
_PLACES = {
    "Y": 1,
    "X": 2,
    "C": 3,
    "S": 3,
}  # Of tifffile's axes in [frames, height, width, channels]. Any other is frames.


def shape(path: Path) -> tuple[int, int, int]:
    """The upright picture's `(frames, height, width)`, from its header."""
    with _opened(path) as series:
        count, height, width, _ = _sizes(series.shape, _axes(series))
        return (count, width, height) if _orientation(series) > 4 else (count, height, width)


def frames(path: Path) -> Pixels:
    """The picture as a viewer shows it: `[frames, height, width, 1 or 3]`, from 0 to 1."""
    with _opened(path) as series:
        first = series.keyframe
        plain = first.photometric in (_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE)
        if not plain and not (first.photometric == YCBCR and first.compression in JPEG):  # JPEG's come as RGB.
            return _with_pillow(path, series)
        stored = _stored(path, series)
        if first.photometric == _PALETTE:
            # The entries should have 16 bits, and some programs write 8.
            palette = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
            stored = np.concatenate([palette.astype(np.uint8)[stored[..., 0].astype(np.intp)], stored[..., 1:]], -1)
        elif isinstance(first.bitspersample, int) and first.bitspersample < 8:
            stored = np.rint(255 * between(stored, 0, 2**first.bitspersample - 1)).astype(np.uint8)
        # Saving an array, tifffile calls any fourth channel alpha, be it a stain.
        alpha = has_alpha(first) and (series.kind != "shaped" or _is_outline(stored[..., -1]))
        shown = pictures.show(path, stored, alpha=alpha, premultiplied=first.extrasamples == (_PREMULTIPLIED,))
        return 1 - shown if first.photometric == _WHITE_IS_ZERO else shown


def has_alpha(page: Any) -> bool:
    return page.extrasamples in ((_PREMULTIPLIED,), (_ALPHA,))


def labels(path: Path) -> np.ndarray:
    """A mask's values, `[frames, height, width, channels]`: neither WhiteIsZero nor a palette is applied."""
    with _opened(path) as series:
        if series.keyframe.compression in JPEG:
            raise pictures.lossy_mask(path, "JPEG in TIFF")
        stored = _stored(path, series)
        if stored.shape[-1] > 1 and series.keyframe.photometric != _RGB and series.keyframe.extrasamples != (_ALPHA,):
            raise InputError(
                f'The mask "{path}" has {stored.shape[-1]} channels. Save it as one, with a number an organ.'
            )
        return stored


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's main series of pages."""
    import tifffile

    with decoding(path) as logged, ExitStack() as stack:
        file = stack.enter_context(tifffile.TiffFile(path))
        if file.is_shaped and len(file.series) > 1:  # Frames that were written one by one each count as a series.
            file = stack.enter_context(tifffile.TiffFile(path, is_shaped=False))
        found = file.series
        # tifffile only logs that the chain of pages breaks off, and goes on with those it has.
        if not found or any("page offset" in line or "corrupted" in line for line in logged):
            raise damaged(path, "pages are missing")
        areas = [series.keyframe.imagelength * series.keyframe.imagewidth for series in found]
        if (count := areas.count(max(areas))) > 1:
            raise InputError(f'"{path}" holds {count} separate pictures or stacks. Save each as a file of its own.')
        series = found[areas.index(max(areas))]
        if series.is_multifile or (file.is_ome and any(page is None for page in series.pages)):
            raise InputError(f'"{path}" is one part of an OME-TIFF set. Export each picture as one whole file.')
        if series.dtype.kind == "c":
            raise InputError(f'"{path}" holds complex numbers. Save their magnitude.')
        check_size(path, *_sizes(series.shape, _axes(series)))
        yield series


def _stored(path: Path, series: Any) -> np.ndarray:
    """The stored values `[frames, height, width, channels]`, upright."""
    import tifffile

    if series.keyframe.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise _not_read(path, series.keyframe)
    return pictures.upright(_arranged(series.asarray(), _axes(series)), _orientation(series))


def _axes(series: Any) -> str:
    """The axes in tifffile's letters."""
    # Saved without axes, an array [height, width, channels] becomes many pages, each a few pixels wide.
    channels_last = series.axes == "QYX" and series.shape[2] <= min(16, min(series.shape[:2]) // 2)
    return "YXS" if channels_last else series.axes


def _sizes(lengths: tuple[int, ...], axes: str) -> list[int]:
    """The frames, height, width and channels that axes of these lengths make up."""
    sizes = [1, 1, 1, 1]
    for axis, length in zip(axes, lengths, strict=True):
        sizes[_PLACES.get(axis, 0)] *= length
    return sizes


def _arranged(stored: np.ndarray, axes: str) -> np.ndarray:
    order = np.argsort([_PLACES.get(axis, 0) for axis in axes], kind="stable")
    return stored.transpose(order).reshape(_sizes(stored.shape, axes))


def _orientation(series: Any) -> int:
    orientation = int(series.keyframe.tags.valueof("Orientation", 1))
    return orientation if 1 <= orientation <= 8 else 1


def _is_outline(channel: np.ndarray) -> bool:
    """Whether most of what is not zero is at one highest value, as in alpha and in no stain."""
    return bool(2 * np.count_nonzero(channel == channel.max()) > np.count_nonzero(channel))


def _not_read(path: Path, page: Any) -> InputError:
    return InputError(
        f'"{path}" is a kind of TIFF that is not read ({page.samplesperpixel} channels of {page.bitspersample} bits, '
        f"{getattr(page.compression, 'name', page.compression)} compression). "
        "Save it as uncompressed grey or RGB."
    )


def _with_pillow(path: Path, series: Any) -> Pixels:
    """The frames of a TIFF in inks or another colour space, which Pillow turns to RGB and upright."""
    first = series.keyframe
    try:
        image = Image.open(path, formats=["TIFF"])
    except Image.UnidentifiedImageError as error:
        raise _not_read(path, first) from error
    with image:
        if len(image.getbands()) < first.samplesperpixel or _axes(series) != series.axes:  # It would drop channels.
            raise _not_read(path, first)
        pages = np.stack([pictures.page(ImageSequence.Iterator(image)[page.index]) for page in series.pages])
    outer = series.axes.rstrip("YXS")  # The axes along which the pages lie.
    stored = _arranged(pages.reshape(series.shape[: len(outer)] + pages.shape[1:]), outer + "YXS")
    return pictures.show(path, stored, alpha=pages.shape[-1] in (2, 4))
