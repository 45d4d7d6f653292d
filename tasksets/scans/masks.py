"""Masks: a whole number for each pixel, with 0 for the background."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.formats import format_of
from tasksets.scans.decode import read_volume

MOST_VALUES = 128
Mask = NDArray[np.int32]


def read_mask(path: str | Path) -> Mask:
    """`[frames, height, width]`, laid out as `read_frames` lays out the picture. A colour counts as 0xRRGGBB."""
    file = Path(path)
    with decoding(file):
        status = file.stat()
    return _read(file, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _read(path: Path, *_version: int) -> Mask:
    if path.is_dir() or format_of(path) not in ("picture", "tiff"):
        values = read_volume(path).slices()
    else:
        with decoding(path), Image.open(path) as image:
            if image.format == "JPEG":
                raise InputError(f'The mask "{path}" is a JPEG, which blurs its values. Save the original as PNG.')
            values = np.stack([_values(ImageOps.exif_transpose(page)) for page in ImageSequence.Iterator(image)])
    distinct = np.unique(values)
    # Scaled storage leaves 2 as 1.99998.
    if (
        len(distinct) > MOST_VALUES
        or distinct[0] < 0
        or not np.allclose(distinct, np.rint(distinct), rtol=0, atol=0.02)
    ):
        raise InputError(
            f'The mask "{path}" has {len(distinct):,} values from {distinct[0]:g} to {distinct[-1]:g}. A mask has '
            f"up to {MOST_VALUES} whole numbers, with 0 for the background. Resize masks by the nearest neighbour."
        )
    mask = np.rint(values).astype(np.int32)
    mask.flags.writeable = False
    return mask


def _values(page: Image.Image) -> NDArray[np.generic]:
    if len(page.getbands()) == 1:  # Of a palette, the indices are the labels.
        return np.asarray(page).astype(float)
    *colours, opacity = np.moveaxis(np.asarray(page.convert("RGBA")).astype(np.int32), -1, 0)
    red, green, blue = (each * ((opacity > 0) | (not opacity.any())) for each in colours)
    return red if (red == green).all() and (red == blue).all() else red << 16 | green << 8 | blue
