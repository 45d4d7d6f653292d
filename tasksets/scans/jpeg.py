"""JPEG streams: whether one is whole, and its pixels at any precision, through libjpeg-turbo."""

import re
import struct

import numpy as np

_LOSSLESS, _JFIF, _ADOBE, _SCAN = 0xC3, 0xE0, 0xEE, 0xDA
_FRAME_HEADERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_SLACK = 8  # Some encoders flush a few bytes more than the picture needs.


def check(stream: bytes) -> None:
    """Raise `ValueError` if libjpeg calls the data corrupt. It only warns, and Pillow and imagecodecs go on."""
    import simplejpeg

    segments, frame = _segments(stream)
    # simplejpeg takes 8 bits alone. The entropy coding, in which damage shows, is the same at every precision.
    as_8_bits = bytearray(stream)
    as_8_bits[frame.start] = 8
    colours = {1: "gray", 4: "cmyk"}.get(stream[frame][5], "rgb")
    smallest = {} if _LOSSLESS in segments else {"min_height": 1, "min_width": 1}
    try:
        simplejpeg.decode_jpeg(as_8_bits, colours, strict=True, **smallest)
    except ValueError as error:
        if spare := re.search(r"(\d+) extraneous bytes before marker 0x(..)", str(error)):
            count, before = int(spare[1]), bytes.fromhex("ff" + spare[2])
            in_data = 0xD0 <= before[1] <= 0xD9
            if in_data and count > _SLACK and bytes(count) + before not in stream:  # Zeros are padding.
                raise
        elif re.search("(?i)corrupt|premature", str(error)):
            raise


def decode(stream: bytes, shape: tuple[int, ...], said_ybr: bool) -> np.ndarray:
    """The grey or RGB pixels `(height, width, samples)`. `said_ybr` is whether the container calls them YCbCr."""
    import imagecodecs

    segments, frame = _segments(stream)
    bits, *stated = struct.unpack_from(">BHHB", stream, frame.start)
    if tuple(stated) != shape or not 2 <= bits <= 16:
        raise ValueError("its JPEG stream does not match its header")
    check(stream)
    if shape[2] != 3:
        return imagecodecs.jpeg_decode(stream).reshape(shape)
    stored = imagecodecs.jpeg_decode(stream, colorspace="RGB", outcolorspace="RGB")  # As stored, whatever they are.
    return _to_rgb(stored, bits) if _is_ybr(segments, stream[frame], said_ybr) else stored


def _segments(stream: bytes) -> tuple[dict[int, bytes], slice]:
    """The body of each marker up to the first scan, and where that of the frame header lies (ITU T.81, annex B)."""
    bodies: dict[int, bytes] = {}
    at, frames = 0, []
    while _SCAN not in bodies and (found := _MARKER.search(stream, at)):
        at = found.end() + max(int.from_bytes(found[2]) - 2, 0)
        marker, body = ord(found[1]), slice(found.end(), at)
        bodies.setdefault(marker, stream[body])
        if marker in _FRAME_HEADERS:
            frames.append(body)
    if not frames:
        raise ValueError("its JPEG stream has no frame header")
    return bodies, frames[0]


def _is_ybr(segments: dict[int, bytes], frame: bytes, said_ybr: bool) -> bool:
    """The encoder chooses the colour space, so what its stream shows of that outranks the container's word."""
    names, sampling, adobe = frame[6::3], frame[7::3], segments.get(_ADOBE, b"")
    if names.upper() == b"RGB":
        return False
    if _LOSSLESS in segments:  # It transforms no colours, and some encoders mark every stream as JFIF.
        return said_ybr
    if adobe.startswith(b"Adobe") and len(adobe) >= 12:
        return adobe[11] != 0
    return said_ybr or segments.get(_JFIF, b"").startswith(b"JFIF") or len(set(sampling)) > 1


def _to_rgb(ybr: np.ndarray, bits: int) -> np.ndarray:
    """YCbCr converted to RGB, by ITU T.871."""
    weights = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
    centred = ybr - np.array([0, 1, 1], np.float32) * 2 ** (bits - 1)
    return np.rint(centred @ weights).clip(0, 2**bits - 1).astype(ybr.dtype)
