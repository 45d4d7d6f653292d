"""JPEG streams: whether one is whole, and its pixels at any precision, through libjpeg-turbo."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LOSSLESS, _JFIF, _ADOBE, _SCAN = 0xC3, 0xE0, 0xEE, 0xDA
_FRAME_HEADERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SLACK = 8  # Some encoders flush a few bytes more than the picture needs.


def check(stream: bytes) -> None:
    """Raise `ValueError` if libjpeg calls the data corrupt. It only warns, and Pillow and imagecodecs go on."""
    import simplejpeg

    marker, frame = _frame_header(_segments(stream))
    # simplejpeg takes 8 bits alone. The entropy coding, in which damage shows, is the same at every precision.
    as_8_bits = stream[: frame.start] + b"\x08" + stream[frame.start + 1 :]
    colours = {1: "gray", 4: "cmyk"}.get(stream[frame][5], "rgb")
    smallest = {} if marker == _LOSSLESS else {"min_height": 1, "min_width": 1}
    try:
        simplejpeg.decode_jpeg(as_8_bits, colours, strict=True, **smallest)
    except ValueError as error:
        if spare := re.search(r"(\d+) extraneous bytes before marker 0x(..)", str(error)):
            count, before = int(spare[1]), bytes.fromhex("ff" + spare[2])
            in_data = 0xD0 <= before[1] <= 0xD9
            if in_data and count > _SLACK and bytes(count) + before not in stream:  # Zeros are padding.
                raise
        elif re.search("corrupt|premature", str(error), re.IGNORECASE):
            raise


def decode(stream: bytes, shape: tuple[int, ...], said_ybr: bool) -> NDArray[Any]:
    """The grey or RGB pixels `(height, width, samples)`. `said_ybr` is whether the container calls them YCbCr."""
    import imagecodecs

    segments = _segments(stream)
    frame = stream[_frame_header(segments)[1]]
    if (int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5]), frame[5]) != shape or not 2 <= frame[0] <= 16:
        raise ValueError("its JPEG stream does not match its header")
    check(stream)
    if shape[2] != 3:
        return imagecodecs.jpeg_decode(stream).reshape(shape)
    stored = imagecodecs.jpeg_decode(stream, colorspace="RGB", outcolorspace="RGB")  # As stored, whatever they are.
    return _to_rgb(stored, frame[0]) if _is_ybr(stream, segments, said_ybr) else stored


def _segments(stream: bytes) -> dict[int, slice]:
    """Where the body of each marker lies, up to the first scan (ITU T.81, annex B)."""
    found: dict[int, slice] = {}
    at = 0
    while _SCAN not in found and (marker := _MARKER.search(stream, at)):
        at = marker.end() + max(int.from_bytes(marker[2]) - 2, 0)
        found.setdefault(marker[1][0], slice(marker.end(), at))
    return found


def _frame_header(segments: dict[int, slice]) -> tuple[int, slice]:
    for marker in _FRAME_HEADERS & set(segments):
        return marker, segments[marker]
    raise ValueError("its JPEG stream has no frame header")


def _is_ybr(stream: bytes, segments: dict[int, slice], said_ybr: bool) -> bool:
    """The encoder chooses the colour space, so what its stream shows of that outranks the container's word."""
    marker, frame = _frame_header(segments)
    names, sampling = stream[frame][6::3], stream[frame][7::3]
    jfif, adobe = (stream[segments.get(each, slice(0))] for each in (_JFIF, _ADOBE))
    if names.upper() == b"RGB":
        return False
    if marker == _LOSSLESS:  # It transforms no colours, and some encoders mark every stream as JFIF.
        return said_ybr
    if adobe.startswith(b"Adobe") and len(adobe) >= 12:
        return adobe[11] != 0
    return said_ybr or jfif.startswith(b"JFIF") or len(set(sampling)) > 1


def _to_rgb(ybr: NDArray[Any], bits: int) -> NDArray[Any]:
    """YCbCr converted to RGB, by ITU T.871."""
    weights = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
    centred = ybr - np.array([0, 1, 1], np.float32) * 2 ** (bits - 1)
    return np.rint(centred @ weights).clip(0, 2**bits - 1).astype(ybr.dtype)
