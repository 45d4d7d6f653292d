"""The largest files, pictures and volumes that are read. Each limit is checked before memory is spent."""

from pathlib import Path

from tasksets.common.errors import InputError

MAX_PIXELS = 150_000_000  # In one frame. A mammogram has about 30 million.
MAX_VALUES = 1_000_000_000  # Over all frames and channels: 4 GB as float32, or 3,800 CT slices.


def check_file_size(path: Path, most_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f'There is no file "{path}". Check its name and folder.')
    if (size := path.stat().st_size) > most_bytes:
        raise InputError(f'"{path}" has {size:,} bytes, and the limit is {most_bytes:,}. Split it into smaller files.')


def check_size(path: Path, frames: int, height: int, width: int, channels: int = 1) -> None:
    if min(frames, height, width, channels) < 1:
        raise InputError(f'"{path}" is empty: it has {frames} frames of {width} x {height} pixels. Export it again.')
    if height * width > MAX_PIXELS:
        raise too_many_pixels(path, f"{width:,} x {height:,}")
    if (values := frames * height * width * channels) > MAX_VALUES:
        raise InputError(
            f'"{path}" holds {values:,} values (voxels times channels), and the limit is {MAX_VALUES:,}. '
            "Crop it, or resample it more coarsely."
        )


def too_many_pixels(path: Path, size: str = "too many") -> InputError:
    return InputError(f'"{path}" has {size} pixels, and the limit is {MAX_PIXELS:,}. Shrink it, or cut it into tiles.')
