"""Stored values to brightness from 0 to 1, by rules that give one picture one result in any of its forms."""

from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError, unknown

Pixels = NDArray[np.float32]

# The Hounsfield units that show as black and as white.
WINDOWS: dict[str, tuple[float, float]] = {
    "wide": (-1000, 1000),
    "lung": (-1350, 150),
    "soft_tissue": (-160, 240),
    "mediastinum": (-125, 225),
    "liver": (-15, 135),
    "brain": (0, 80),
    "subdural": (-25, 175),
    "stroke": (20, 60),
    "angio": (0, 600),
    "bone": (-500, 1300),
}

_PADDING, _USUAL_INTERCEPT = -1100, -1024  # No tissue lies below the first.
_FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)


class Units(IntEnum):
    """What a file says of its values, from the surest sign of Hounsfield units to the least."""

    HOUNSFIELD = 0
    UNSCALED_CT = 1  # CT with no intercept, or one of 0. It may have lost it.
    UNSTATED = 2  # NIfTI, NRRD and arrays.
    OTHER = 3


def check_window(window: str | None) -> None:
    if window is not None and str(window) not in WINDOWS:
        raise unknown("CT window", window, WINDOWS)


def not_ct(path: Path, window: str, reason: str) -> InputError:
    return InputError(f'window="{window}" needs CT in Hounsfield units, and "{path}" {reason}. Leave the window out.')


def between(values: np.ndarray, black: float, white: float) -> Pixels:
    """The values scaled linearly from `black` at 0 to `white` at 1, and clipped. NaN, a usual background, is 0."""
    shown = values.astype(np.float32)
    shown -= np.float32(black)
    shown /= np.float32(white - black) or 1
    np.fmax(shown, 0, out=shown)
    return np.minimum(shown, 1, out=shown)


def _finite(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    if not finite.any():
        raise InputError(f'"{path}" holds no finite value, only NaN or infinity. Export it again.')
    return values[finite]


def full_scale(highest: float) -> int:
    """The value of white at the lowest usual bit depth that holds this value, up to 16 bits."""
    return next(scale for scale in _FULL_SCALES if highest <= scale)


def picture_range(path: Path, values: np.ndarray) -> tuple[float, float]:
    """The values that show as black and white in a picture. Files do not state a depth of 12 bits; values do."""
    if values.dtype == np.uint8:
        return 0, 255
    finite = _finite(path, values)
    low, high = float(finite.min()), float(finite.max())
    if low < 0 or high > _FULL_SCALES[-1]:
        return low, high
    white = full_scale(high)
    # Measurements on an offset, or in small units, would be a flat grey at full scale.
    narrow = 0 < high - low < white / (256 if white == 1 else 8)
    return (low, high) if narrow else (0, white)


def volume_range(path: Path, values: np.ndarray, units: Units, window: str | None) -> tuple[float, float]:
    """The values that show as black and white in a volume. Where the file states no units, its values decide."""
    finite = _finite(path, values)
    low, high = float(finite.min()), float(finite.max())
    if window and units is Units.UNSTATED and (low >= 0 or high - low < 100):
        raise not_ct(path, window, f"has values from {low:g} to {high:g}, where air would be -1000")
    # MR has a background of 0 too, but is not padded.
    may_be_unscaled = units is Units.UNSCALED_CT or (units is Units.UNSTATED and low < _PADDING)
    if window or (units is not Units.OTHER and _holds_air(finite)) or (may_be_unscaled and _lacks_intercept(finite)):
        return ct_range(path, finite, units, window)
    black, white = np.percentile(finite, [0.5, 99.5])
    return (black, white) if black < white else (low, high)


def ct_range(path: Path, values: np.ndarray, units: Units, window: str | None) -> tuple[float, float]:
    """The values that show as black and white in CT. A guess at a lost intercept does for the wide window alone."""
    black, white = WINDOWS[window or "wide"]
    if units is Units.HOUNSFIELD or not _lacks_intercept(values):
        return black, white
    if window is not None:
        raise InputError(
            f'window="{window}" needs CT in Hounsfield units, and "{path}" has its air near 0 and its soft tissue near '
            "1,000. Export it again with its rescale intercept."
        )
    return black - _USUAL_INTERCEPT, white - _USUAL_INTERCEPT


def _lacks_intercept(values: np.ndarray) -> bool:
    """Whether there is no air or fat, and a peak where water lies in a scanner's stored values.

    Bone reaches as high in Hounsfield units, but has no peak there.
    """
    some = values.flat[:: values.size // 100_000 | 1]  # An odd step does not keep to a few columns.
    counts = np.histogram(some, [_PADDING, -100, 400, 800, 900, 1200, np.inf])[0]
    fat_and_air, _, spongy_bone, _, water, _ = counts / max(counts.sum(), 1)
    return bool(fat_and_air < 0.005 and water > max(0.05, 2 * spongy_bone))


def _holds_air(values: np.ndarray) -> bool:
    """Whether air or lung is there, with little below it but the one value that pads the field of view."""
    below = values[values < _PADDING]
    air = np.count_nonzero(values < -500) - below.size
    return bool(air > values.size / 200 and np.count_nonzero(below > values.min()) < air)


def to_three_channels(shown: Pixels) -> Pixels:
    """Any number of channels as grey or RGB. Channel i goes to colour i mod 3, averaged with the others there."""
    channels = shown.shape[-1]
    if channels in (1, 3):
        return shown
    colours = np.zeros((*shown.shape[:-1], 3), np.float32)
    for colour in range(min(channels, 3)):
        colours[..., colour] = shown[..., colour::3].mean(axis=-1)
    return colours
