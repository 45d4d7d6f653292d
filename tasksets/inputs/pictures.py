"""Pictures, volumes and arrays as kinds of input."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.inputs.arrays import Arrays, ArraySource, DatasetItems, as_array, checked
from tasksets.inputs.base import Draft, Source, is_path
from tasksets.inputs.files.exports import header_columns, join_export
from tasksets.inputs.files.folders import samples_under
from tasksets.inputs.files.manifests import find_inputs, path_column, read_manifest
from tasksets.inputs.files.reading import PathSchema
from tasksets.inputs.files.source import Files
from tasksets.inputs.npz import read_npz
from tasksets.inputs.schema import settle_roles
from tasksets.scans.decode import name_of
from tasksets.scans.pacs import Sample
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet, is_sheet


@register(Files.kind)
class PictureSchema(PathSchema):
    """Reads files, folders, sheets that list them, open files, PIL pictures and arrays.

    Attributes:
        shape: That of one input, by which a bare array is told from a batch. 0 stands for any length.
    """

    default_encoder: Any = "pretrained"
    noun, description = "picture", "pictures"
    turn, augmentable = 2, True
    shape: Any = (0, 0, 3)

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        has_paths = path_column(sheet, roles, options) is not None
        if not has_paths and not options.files:
            return None
        settle_roles(roles, options)
        options.refuse("pictures", "features", "categories", "terms", "ontology")
        return read_manifest(sheet, roles, options) if has_paths else join_export(sheet, roles, options)

    @classmethod
    def of_arrays(cls, inputs: Any) -> Source:
        try:
            array = as_array(inputs).copy()
        except ValueError as error:
            raise InputError("The inputs differ in shape. Resize them, or use Cohort.from_dataset.") from error
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            raise InputError("The inputs must be an array of numbers, a sample a row. For a table, use Cohort.read.")
        return Arrays(checked(array))

    @property
    def takes_files(self) -> bool:
        return len(self.shape) > 1

    @classmethod
    def of_files(cls, files: Sequence[Path], options: Options, keep: object = None) -> Source:
        return Files(files, keep=keep)

    def read_paths(self, items: list[Any], options: Options) -> Draft:
        # Among others, a missing file fails by itself when it is decoded.
        if all(is_path(item) and not os.path.exists(Path(item).expanduser()) for item in items):  # noqa: PTH110
            raise InputError(f"There is no file or folder {listed(items, 100)}. Check the path.")
        return super().read_paths(items, options)

    def is_listing(self, path: Path) -> bool:
        return (is_sheet(path) or path.suffix.lower() == ".npz") and not path.expanduser().is_dir()

    def read_files(self, paths: list[Any], options: Options) -> Draft:
        samples, notes = [], []
        for path in (Path(each).expanduser().absolute() for each in paths):
            if path.is_dir():
                found, skipped = samples_under(path, options.series, keep_bad=True)
                samples += found
                notes += skipped
            else:
                samples.append(Sample.of_file(path))
        return Draft(Files([sample.location for sample in samples]), header_columns(samples), notes=notes)

    def read_listing(self, item: Any, options: Options) -> Draft:
        if is_path(item) and Path(item).suffix.lower() == ".npz":
            return read_npz(Path(item).expanduser().absolute(), options)
        sheet = self.sheet(item, options)
        roles = Roles(sheet.cells, sheet.name, options)
        if column := path_column(sheet, roles, options):
            locations = find_inputs(sheet, column, options, keep_missing=True)
            draft = Draft.unlabelled(Files(locations), sheet, options)
            return replace(draft, table=draft.table.assign(path=[str(name_of(each)) for each in locations]))
        if not options.files:
            raise InputError(
                f"This model takes pictures, and {sheet.name} has no column of files among {listed(sheet.cells)}. "
                'Call that column "path".'
            )
        draft = join_export(sheet, roles, options, keep_bad=True)
        return replace(draft, table=draft.table.assign(path=draft.found["path"], patient=draft.found["patient"]))

    def read_arrays(self, x: Any, options: Options) -> Source:
        if not isinstance(x, list | Image.Image):
            return self._batch(x)
        arrays = list(map(_pixels, self.items(x)))
        if len({(array.shape, array.dtype) for array in arrays}) == 1:
            return Arrays(_numbers(np.stack(arrays)))
        return DatasetItems([_numbers(array[None], row) for row, array in enumerate(arrays)], np.arange(len(arrays)))

    def _batch(self, x: Any) -> Arrays:
        """The inputs along an array's first axis. An array that is more likely one picture is refused."""
        array, shape = _numbers(as_array(x)), tuple(self.shape)
        # A batch of grey pictures three pixels wide, or of just three, may as well be one colour picture.
        last = array.shape[-1] in (3, 4) and (len(shape) > 2 or array.shape[-1:] != shape[-1:])
        colour = array.ndim == 3 and (last or (len(array) == 3 and len(shape) > 2))
        if len(shape) > 1 and (array.ndim == 2 or colour or array.shape == shape):
            raise InputError(
                f"An array of shape {array.shape} looks like one input, not a batch. Put one picture in a list, "
                "as [x], and give a batch as list(x)."
            )
        return Arrays(array)


@register(ArraySource.kind)
@dataclass(frozen=True)
class ArraySchema(PictureSchema):
    """Arrays of any shape. A model of arrays that are pictures reads picture files too."""

    noun, description = "array", "arrays"
    shape: list[int]

    @property
    def default_encoder(self) -> str:
        return "table" if len(self.shape) < 2 else "pretrained"

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> None:
        """No sheet holds arrays."""


def _numbers(batch: np.ndarray, first: int = 0) -> np.ndarray:
    if batch.ndim < 2 or batch.dtype.kind not in "biuf":
        raise InputError(
            "The inputs must be paths, or arrays of numbers with a sample a row. Put one sample in a list."
        )
    return checked(batch, first)


def _pixels(item: Any) -> np.ndarray:
    if not isinstance(item, Image.Image):
        return as_array(item)
    picture = ImageOps.exif_transpose(item)
    if picture.mode in ("L", "RGB", "F") or picture.mode.startswith("I"):
        return np.asarray(picture)
    # As an array, a palette picture is its indices, and CMYK looks like RGB with alpha.
    colours = picture.convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", colours.size, "black"), colours).convert("RGB"))
