"""One mask file's labels: its stored values, never a display of them, as whole numbers with 0 for the background."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.errors import InputError
from tasksets.common.faults import decoding
from tasksets.common.formats import format_of, text_header
from tasksets.scans import volumes
from tasksets.scans.decode import PICTURE_READERS, dicom_headers
from tasksets.scans.dicom import pixels, segmentations, series
from tasksets.scans.dicom.segmentations import Segment
from tasksets.scans.geometry import Grid

MOST_VALUES = 128
_SLICER_FIELD = re.compile(r"(?m)^(Segment\d+_\w+) ?:?= ?(.*?)\r?$")
Mask = NDArray[np.integer]  # int32, or int64 where the labels need it.


@dataclass(frozen=True)
class Outlines:
    """A mask as its file has it.

    Attributes:
        values: `[frames, height, width]`.
        organs: For each value but 0, its segment's name or its colour, or "" where the number is all there is.
        segmented: Whether it is a DICOM SEG or one of 3D Slicer's segmentations, which may cover only part of a scan.
        sharpened: Whether its edge was interpolated, and has been cut halfway.
    """

    values: Mask
    organs: dict[int, str]
    grid: Grid
    segmented: bool
    sharpened: bool


def read_outlines(path: Path) -> Outlines:
    names: dict[int, str] = {}
    colours, headers = 0, dicom_headers(path)
    if len(headers) == 1 and headers[0].tags["modality"] == "SEG" and headers[0].planes:
        grid, segments = segmentations.read(headers[0])
        values, names = _merged(path, np.zeros(grid.shape, np.int32), {}, map(_as_written, segments))
    elif headers and series.is_stack(headers):
        stack = series.stack(path, headers)
        values, grid = stack.labels(), stack.grid
    elif headers:
        values, colours = _one_channel(path, pixels.labels(headers[0]))
        grid = series.flat(headers[0])
    elif (form := format_of(path)) in PICTURE_READERS:
        values, colours = _one_channel(path, PICTURE_READERS[form].labels(path))
        grid = Grid.flat(values.shape)
    else:
        # ITK does not decode the fields of 3D Slicer's segments, which are UTF-8.
        fields = dict(_SLICER_FIELD.findall(text_header(path) if form != "nifti" else ""))
        grid = volumes.grid(path, form, layered=bool(fields))
        layers = list(map(grid.frames, volumes.voxels(path, form).reshape(-1, *grid.stored_shape)))
        with decoding(path):
            values, names = _segments(path, layers, fields)
    mask, distinct, sharpened = _whole_numbers(path, values)
    organs = {value: f"#{value * colours:06x}" if colours else names.get(value, "") for value in distinct}
    return Outlines(mask, organs, grid, bool(names), sharpened)


def _one_channel(path: Path, stored: np.ndarray) -> tuple[np.ndarray, int]:
    """The values, with a colour as 0xRRGGBB; and what they are multiplied by to give their colours, or 0."""
    if stored.shape[-1] in (2, 4):
        stored, opacity = stored[..., :-1], stored[..., -1:]
        stored = stored * (opacity >= opacity.max() / 2)
        if not stored.any() and opacity.min() < opacity.max():  # It was drawn in black on a clear layer.
            stored = opacity
    if stored.shape[-1] == 1:
        return stored[..., 0], 0
    if (stored == stored[..., :1]).all():
        return stored[..., 0], 0x010101 if stored.dtype == np.uint8 else 0
    if stored.shape[-1] != 3 or stored.dtype.kind == "f":
        raise InputError(f'The mask "{path}" has {stored.shape[-1]} channels. Save it as one, with a number an organ.')
    levels = stored >> 8 if stored.max() > 255 else stored
    return levels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32), 1


def _segments(path: Path, layers: list[np.ndarray], fields: dict[str, str]) -> tuple[np.ndarray, dict[int, str]]:
    """3D Slicer's layers as one, and each value's name. Each layer numbers its own segments from 1."""
    indices = sorted({int(re.findall(r"\d+", key)[0]) for key in fields})
    # Before version 4.11 each segment had a layer of its own.
    own = [
        (
            int(fields.get(f"Segment{index}_Layer", index if len(layers) > 1 else 0)),
            int(fields.get(f"Segment{index}_LabelValue", 1 if len(layers) > 1 else index + 1)),
            fields.get(f"Segment{index}_Name", ""),
        )
        for index in indices
    ]
    names = {value: name for layer, value, name in own if not layer}
    values = layers[0].astype(np.int32) if len(layers) > 1 else layers[0]
    return _merged(path, values, names, ((value, name, layers[layer] == value) for layer, value, name in own if layer))


def _as_written(segment: Segment) -> Segment:
    """A segment that `write_mask` called "Organ 3" has the number 3 again, and no name."""
    number, name, region = segment
    return (int(name[6:]), "", region) if re.fullmatch(r"Organ [1-9]\d{0,8}", name) else (number, name, region)


def _merged(
    path: Path, values: np.ndarray, names: dict[int, str], more: Iterable[Segment]
) -> tuple[np.ndarray, dict[int, str]]:
    """The label map `values` with further segments drawn into it, and each value's name."""
    for value, name, region in more:
        if under := values[region].max(initial=0):
            raise InputError(
                f'In the mask "{path}", the segments "{names.get(under, under)}" and "{name}" overlap, and a voxel '
                "has one label. Subtract one from the other, or export them as one label map."
            )
        number = value if value not in names else max(names) + 1
        values[region], names[number] = number, name
    # Slicer's own names, such as Segment_2, say no more than the number does.
    tidy = {value: " ".join(name.casefold().replace("_", " ").split()) for value, name in names.items()}
    return values, {value: "" if re.fullmatch(r"segment ?\d*", name) else name for value, name in tidy.items()}


def _whole_numbers(path: Path, values: np.ndarray) -> tuple[Mask, list[int], bool]:
    """The mask, its values but 0, and whether its edge had to be sharpened."""
    # NaN marks the background in many maps.
    values = values.astype(np.uint8) if values.dtype.kind == "b" else np.nan_to_num(values)
    distinct = np.union1d(values[values != 0], np.zeros(1, values.dtype))
    labels = np.unique(distinct.round())
    # Scaled storage leaves 2 as 1.99998, or in 8 bits as 2.1.
    whole = len(labels) == len(distinct) or abs(distinct - distinct.round()).max() <= 0.02
    # Labels that count up from 1 leave no whole number between them for an edge to take.
    blurred = (not whole or (len(distinct) > 3 and distinct[-1] >= 128)) and _is_blurred(values, distinct)
    if blurred and (sharp := _sharpened(values)) is not None:
        return sharp, [int(sharp.max())], True
    if blurred or not whole or len(labels) > MOST_VALUES or labels[0] < 0 or int(labels[-1]) >= 2**63:
        raise InputError(
            f'The mask "{path}" has {len(distinct):,} values from {distinct[0]:g} to {distinct[-1]:g}'
            f"{', as interpolation leaves at edges' if blurred else ''}. A mask has up to {MOST_VALUES} whole numbers, "
            "with 0 for the background. Resize masks by the nearest neighbour."
        )
    kind: Any = np.int32 if int(labels[-1]) < 2**31 else np.int64
    return values.round().astype(kind), list(map(int, labels[1:])), False


def _is_blurred(values: np.ndarray, distinct: np.ndarray) -> bool:
    """Whether most values fill no patch anywhere and lie between a lower and a higher neighbour, as on a slope."""
    from scipy import ndimage

    (box,) = ndimage.find_objects((values != 0).astype(np.uint8))
    values = values[tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)]
    values = values.astype(np.result_type(values, np.float32))
    low, high = ndimage.minimum_filter(values, 3), ndimage.maximum_filter(values, 3)
    on_slope = (low < values) & (values < high)
    sloping = np.setdiff1d(values[on_slope], values[low == high])
    return bool(2 * len(sloping) >= len(distinct) - 1 and on_slope[np.isin(values, sloping)].mean() > 0.5)


def _sharpened(values: np.ndarray) -> Mask | None:
    """One organ cut at half of its level. None if there is more to the mask than an organ and its edge."""
    from scipy import ndimage

    upper = values[values > values.max() / 2]
    levels, counts = np.unique(np.rint(upper.astype(float)), return_counts=True)
    level = levels[counts.argmax()]
    level = next((white for white in (255, 65535) if abs(level - white) <= 0.05 * white), level)
    # A second organ is a plateau between the two levels.
    values = values.astype(np.float32)
    flat = values[ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3)]
    slack = 0.05 * level
    between = (abs(flat) > slack) & (abs(flat - level) > slack)
    if level < 1 or between.any() or np.mean(abs(upper - level) <= slack) < 1 / 3:
        return None
    return (values >= level / 2) * np.int32(level)
