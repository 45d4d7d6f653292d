"""Volumes as a kind of input: CT, MR and PET in files, and arrays of three axes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.common.limits import check_size
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.arrays import Arrays, as_array, checked
from tasksets.inputs.base import Draft, JoinedPictures, PictureSource, Rows, Source
from tasksets.inputs.files.source import Files
from tasksets.inputs.lists import ListSource
from tasksets.inputs.pictures import PictureSchema
from tasksets.scans.decode import Location, layout, name_of
from tasksets.scans.geometry import Grid
from tasksets.scans.scaling import Pixels, Units, between, volume_range

KIND = "volume"


class _Volumes(PictureSource):
    kind = KIND

    def concatenate(self, sources: Sequence[Any]) -> Source:
        whole = all(source.kind == KIND for source in sources)
        return JoinedVolumes(sources) if whole else JoinedPictures(sources)


class JoinedVolumes(_Volumes, JoinedPictures):
    """Volumes from several sources."""

    def grid(self, row: int) -> Grid | None:
        number, place = self.places[row]
        return self.sources[number].grid(place)


class VolumeFiles(Files, _Volumes):
    """Files or DICOM series that each hold a volume."""

    def concatenate(self, sources: Sequence[Any]) -> Source:
        if all(source.kind == KIND for source in sources):
            return super().concatenate(sources)
        return Files(self.items).concatenate(sources)

    def frames(self, row: int, window: str | None = None) -> Pixels:
        if len(frames := super().frames(row, window)) == 1:
            raise InputError(f'"{name_of(self.items[row])}" is one picture, not a volume. Give the whole scan.')
        return frames


class VolumeArrays(ListSource, _Volumes):
    """Arrays `[depth, height, width]` of any sizes. Bytes and values from 0 to 1 keep their brightness, and others
    are scaled as the volumes in files are."""

    def keys(self, rows: Rows) -> list[str]:
        return [digest_of(f"{KIND} {x.dtype} {x.shape}".encode() + x.tobytes()) for x in self.at(rows)]

    def frames(self, row: int, window: str | None = None) -> Pixels:
        array = self.items[row]
        if window or not (array.dtype == np.uint8 or 0 <= array.min() <= array.max() <= 1):
            return between(array, *volume_range(Path(f"array {row}"), array, Units.UNSTATED, window))[..., None]
        return between(array, 0, 255 if array.dtype == np.uint8 else 1)[..., None]


@register(KIND)
class VolumeSchema(PictureSchema):
    """Reads what pictures are read from, where each input is a volume. `as_volumes` tells the two apart."""

    default_encoder = timm_encoder = "volume"
    noun, description = "volume", "volumes"
    augmentable = False

    @classmethod
    def of_arrays(cls, inputs: Any) -> Source:
        """A source of volumes, from `[n, depth, height, width]` or a list of them."""
        given = inputs if isinstance(inputs, list | tuple) else np.atleast_1d(as_array(inputs))
        arrays = [as_array(each).copy() for each in given]
        for row, array in enumerate(arrays):
            if array.ndim != 3 or array.dtype.kind not in "biuf":
                raise InputError(
                    f"Volume {row} has the shape {array.shape} and the type {array.dtype}. Give numbers as "
                    "[n, depth, height, width], and put one volume in a list, as [x]."
                )
            check_size(Path(f"array {row}"), *array.shape)
            checked(array[None], row)
        return VolumeArrays(arrays)

    def read_arrays(self, x: Any, options: Options) -> Source:
        return self.of_arrays(x)

    def read(self, x: Any, options: Options) -> Draft:
        draft = super().read(x, options)
        return replace(draft, source=as_volumes(draft.source, KIND))


def as_volumes(source: Source, kind: str | None = None) -> Source:
    """Files that are all volumes, or an archive's grey ones, as the kind "volume". `kind` is what the user named."""
    if kind not in (None, KIND) or not len(source):
        return source
    if type(source) is Arrays and source.array.shape[4:] == (1,):
        return VolumeArrays(list(source.array[..., 0]))
    if type(source) is Files and (kind or all(map(_is_volume, source.items))):
        return VolumeFiles(source.items, keep=source.keep)
    return source


def _is_volume(location: Location) -> bool:
    if isinstance(location, tuple):  # The files of a series.
        return True
    try:
        grid = layout(location)
    except InputError:  # It is named with all other bad files, once they are read.
        return False
    return grid.is_volume and grid.shape[0] > 1
