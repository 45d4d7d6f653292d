"""PNG, JPEG, HEIC, BMP, WebP and their like, through Pillow."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from tasksets.common.errors import InputError
from tasksets.common.faults import damaged, decoding
from tasksets.common.formats import HEIC, first_bytes
from tasksets.common.limits import check_size, too_many_pixels
from tasksets.scans import jpeg
from tasksets.scans.scaling import Pixels, between, picture_range, to_three_channels

_JPEG = ("JPEG", "MPO")
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "JPEG2000", "PPM")


def shape(path: Path) -> tuple[int, int, int]:
    """The upright picture's `(frames, height, width)`, from its header."""
    with _opened(path) as image:
        height, width = image.size if _orientation(image) > 4 else image.size[::-1]
        return _frame_count(image), height, width


def frames(path: Path) -> Pixels:
    """The picture as a viewer shows it: `[frames, height, width, 1 or 3]`, from 0 to 1."""
    with _opened(path) as image:
        orientation = _orientation(image)
        if image.format in _JPEG:
            jpeg.check(path.read_bytes())
        stored = _pages(path, image, page)
    return show(path, upright(stored, orientation), alpha=stored.shape[-1] in (2, 4))


def labels(path: Path) -> np.ndarray:
    """A mask's values, `[frames, height, width, channels]`. Of a palette, they are the indices."""
    with _opened(path) as image:
        if image.format in (*_JPEG, "HEIF"):
            raise lossy_mask(path, "HEIC" if image.format == "HEIF" else "JPEG")
        orientation = _orientation(image)
        # Pillow gives the later frames of a GIF in colour.
        indexed = image.mode in ("1", "P") and not _is_animated_gif(image)
        return upright(_pages(path, image, np.atleast_3d if indexed else page), orientation)


def lossy_mask(path: Path, compression: str) -> InputError:
    return InputError(f'The mask "{path}" is a {compression}, which blurs its values. Save the original as PNG.')


def page(image: Image.Image) -> np.ndarray:
    """The current frame as `[height, width, channels]`: grey or RGB, then alpha if it has any."""
    if image.mode.startswith(("I", "F")):  # Converting these would clip them to 8 bits.
        return np.atleast_3d(np.asarray(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    # The frames of an animation may differ in having alpha, and must stack.
    if image.has_transparency_data or _is_animated_gif(image):
        mode += "A"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """The frames `[frames, height, width, channels]`, turned as an EXIF or TIFF orientation from 1 to 8 asks."""
    if orientation > 4:
        stored = stored.swapaxes(1, 2)
    if orientation in (3, 4, 7, 8):
        stored = stored[:, ::-1]
    return stored[:, :, ::-1] if orientation in (2, 3, 6, 7) else stored


def show(path: Path, stored: np.ndarray, *, alpha: bool, premultiplied: bool = False) -> Pixels:
    """Stored channels as grey or RGB from 0 to 1. With `alpha`, the last one is opacity."""
    colours, last = stored[..., :-1] if alpha else stored, stored[..., -1:]
    shown = to_three_channels(between(colours, *picture_range(path, colours)))
    # An alpha that is the same everywhere outlines nothing, and some programs leave it at zero.
    if not alpha or premultiplied or last.min() == last.max():
        return shown
    opacity = between(last, 0, picture_range(path, last)[1])
    shown *= opacity
    # Black is the ground of scans, but a tracing in black ink would vanish on it.
    return shown if shown.any() else shown + (1 - opacity)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with decoding(path):
        try:
            image: Image.Image = Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise too_many_pixels(path) from error
        except Image.UnidentifiedImageError as error:
            if not re.match(HEIC, first_bytes(path), re.DOTALL):
                raise damaged(path, "its header cannot be read") from error
            image = _heic(path)
        with image:
            check_size(path, _frame_count(image), image.height, image.width, len(image.getbands()))
            yield image


def _heic(path: Path) -> Image.Image:
    """The main picture, already upright. The larger pillow-heif is not used, as its wheels are under the GPL."""
    try:
        from pi_heif import HeifImageFile
    except ImportError as error:
        raise InputError(
            f'"{path}" is a HEIC photo, which needs a decoder. Run: pip install "metamed[heic]", or export it as JPEG.'
        ) from error
    return HeifImageFile(path)


def _pages(path: Path, image: Image.Image, read: Callable[[Any], np.ndarray]) -> np.ndarray:
    if image.format == "PNG" and (start := first_bytes(path))[24] == 16 and start[25]:
        import imagecodecs

        # Of colour at 16 bits Pillow keeps the high 8: of a 12-bit camera's values, a mere 4.
        return imagecodecs.png_decode(path.read_bytes())[None]
    pages = ImageSequence.Iterator(image) if _frame_count(image) > 1 else [image]
    return np.stack(list(map(read, pages)))


def _is_animated_gif(image: Image.Image) -> bool:
    return image.format == "GIF" and _frame_count(image) > 1


def _frame_count(image: Image.Image) -> int:
    # The further pictures in a camera's JPEG or HEIC are previews and depth maps.
    return 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own method would decode all pixels, to look for a tag behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers show a picture whose EXIF block is broken.
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
