"""What a predictor is asked about, as an unlabelled cohort with the inputs in the order given."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.cohort import Cohort, Reading, own_patients
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.inputs.arrays import Arrays, DatasetItems, as_array
from tasksets.inputs.base import Kind, Source
from tasksets.inputs.features import cells_of
from tasksets.inputs.files.exports import header_columns, join_export
from tasksets.inputs.files.folders import plain_sample, samples_under
from tasksets.inputs.files.manifests import find_inputs, path_column
from tasksets.inputs.files.source import Files
from tasksets.inputs.joined import join_sources
from tasksets.inputs.npz import read_npz
from tasksets.inputs.table import TableRows
from tasksets.inputs.terms import Terms
from tasksets.scans.decode import name_of
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.phenopackets import read_packets
from tasksets.sheets.sheet import Sheet, is_sheet, read_sheet
from tasksets.sheets.terms import parse_terms
from tasksets.sheets.values import ColumnType

# The inputs, the columns that tell the user which row is which, and notes.
Part = tuple[Source, pd.DataFrame, list[str]]


def read_inputs(
    x: Any,
    *,
    kind: Kind,
    columns: Mapping[str, ColumnType] | None = None,
    terms_column: str | None = None,
    **settings: Any,
) -> Cohort:
    """`columns` are a table predictor's features. `settings` are keywords of `Cohort.read`, such as `encoding`.

    The table has `path` for files, and `patient` where a sheet, a header or a packet gives one.
    """
    if isinstance(x, Cohort):
        return x
    options = Options(**settings)
    if isinstance(x, pd.Series):
        x = x.tolist() if kind != "table" else x.to_dict()
    elif isinstance(x, np.ndarray) and x.dtype.kind in "UO" and x.ndim == 1:
        x = x.tolist()
    elif not hasattr(x, "__len__") and hasattr(x, "__next__"):
        x = list(x)
    if isinstance(x, list | tuple) and not x:
        raise InputError("There are no inputs. Give at least one.")
    items = list(x) if isinstance(x, list | tuple) else [x]
    if kind == "table":
        parts = _tables(x, items, columns, options)
    elif kind == "terms":
        parts = _terms(items, terms_column, options)
    elif all(map(_is_location, items)) or isinstance(x, pd.DataFrame):
        parts = _pictures(items, options)
    else:
        parts = [_arrays(x, kind)]
    table = pd.concat([part[1] for part in parts], ignore_index=True)
    known = "patient" in table and bool(table["patient"].notna().all())
    blank = pd.Series(index=table.index, dtype="str")
    patients = table.get("patient", blank).astype("str").fillna(own_patients(table.index))
    table = table.assign(label=blank, patient=patients, site=table.get("site", blank).astype("str"), group=patients)
    source = parts[0][0] if len(parts) == 1 else join_sources([part[0] for part in parts])
    return Cohort(table, source, Reading(known, notes=tuple(note for part in parts for note in part[2])))


def _is_location(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _existing(item: Any) -> Path:
    if not os.path.exists(path := Path(item).expanduser()):  # noqa: PTH110 - Path.exists raises on long names
        raise InputError(f'There is no file or folder "{item}". Check the path.')
    return path


def _sheet(item: Any, options: Options, expected: Sequence[str] = ()) -> Sheet:
    if isinstance(item, pd.DataFrame):
        return read_sheet(item, options, expected)
    if not is_sheet(path := _existing(item)):
        raise InputError(f'"{path}" is not a sheet, which this model needs. Give CSV, TSV, Excel or Parquet.')
    return read_sheet(path, options, expected)


def _described(sheet: Sheet, options: Options) -> pd.DataFrame:
    """The sheet's columns, with its patients under that name. Nothing that prediction does not need is refused."""
    roles = Roles(sheet.cells, sheet.name, replace(options, label=None))
    table = sheet.cells
    if column := roles.taken.get("patient") or next(iter(roles.spelled("patient")), None):
        table = table.assign(patient=sheet.text(column))
    return table


def _pictures(items: list[Any], options: Options) -> list[Part]:
    if missing := [item for item in items if _is_location(item) and not os.path.exists(Path(item).expanduser())]:  # noqa: PTH110
        raise InputError(f"There is no file or folder {listed(missing, 100)}. Check the path.")
    parts: list[Part] = []
    samples: list[Any] = []
    notes: list[str] = []

    def flush() -> None:
        if samples:
            table = header_columns(samples, pd.RangeIndex(len(samples))).dropna(axis="columns", how="all")
            parts.append((Files(sample.location for sample in samples), table, notes.copy()))
            samples.clear()
            notes.clear()

    for item in items:
        path = Path(item).expanduser().absolute() if _is_location(item) else None
        if path and path.is_dir():
            found, skipped = samples_under(path, options.series, loose=True)
            samples += found
            notes += skipped
        elif path and path.suffix.lower() == ".npz":
            flush()
            draft = read_npz(path, options)
            parts.append((draft.source, draft.table, []))
        elif path and not is_sheet(path):
            samples.append(plain_sample(path))
        else:
            flush()
            parts.append(_listed_pictures(_sheet(item, options), options))
    flush()
    return parts


def _listed_pictures(sheet: Sheet, options: Options) -> Part:
    roles = Roles(sheet.cells, sheet.name, options)
    if column := path_column(sheet, roles, options):
        locations = find_inputs(sheet, column, options)
        paths = pd.array([str(name_of(location)) for location in locations], dtype="str")
        return Files(locations), _described(sheet, options).assign(path=paths), sheet.notes
    if not options.files:
        raise InputError(
            f"This model takes pictures, and {sheet.name} has no column of files among {listed(sheet.cells)}. "
            'Call that column "path".'
        )
    draft = join_export(sheet, roles, options)
    return draft.source, draft.table.assign(path=draft.found["path"], patient=draft.found["patient"]), draft.notes


def _arrays(x: Any, kind: Kind) -> Part:
    if hasattr(x, "getbands"):
        x = [x]
    if isinstance(x, list | tuple):
        if any(map(_is_location, x)):
            raise InputError("The inputs are a mix of paths and arrays. Give one kind at a time.")
        arrays = [_pixels(item) for item in x]
        alike = len({(array.shape, array.dtype) for array in arrays}) == 1
        checked = [_checked(np.stack(arrays))] if alike else [_checked(a[None], n) for n, a in enumerate(arrays)]
        source: Source = Arrays(checked[0]) if alike else DatasetItems([(a[0],) for a in checked], np.arange(len(x)))
    else:
        array = _checked(as_array(x))
        # A batch of grey pictures three pixels wide is far less likely than one colour picture.
        if kind == "picture" and (array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (3, 4))):
            raise InputError(f"An array of shape {array.shape} is no batch of pictures. Put one picture in a list.")
        source = Arrays(array)
    return source, pd.DataFrame(index=range(len(source))), []


def _checked(batch: np.ndarray, first: int = 0) -> np.ndarray:
    if batch.ndim < 2 or batch.dtype.kind not in "biuf":
        raise InputError(
            "The inputs must be paths, or arrays of numbers with a sample a row. Put one sample in a list."
        )
    # In a vector NaN is a missing value.
    if len(broken := np.argwhere(~np.isfinite(batch) if batch.ndim > 2 else np.isinf(batch))):
        raise InputError(f"Input {first + broken[0, 0]} holds a value that is not finite. Mend it or leave it out.")
    return batch


def _pixels(item: Any) -> np.ndarray:
    if not hasattr(item, "getbands"):
        return as_array(item)
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(item)
    if picture.mode in ("L", "RGB", "F") or picture.mode.startswith("I"):
        return np.asarray(picture)
    # As an array, a palette picture is its indices, and CMYK looks like RGB with alpha.
    colours = picture.convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", colours.size, "black"), colours).convert("RGB"))


def _tables(x: Any, items: list[Any], columns: Mapping[str, ColumnType] | None, options: Options) -> list[Part]:
    if columns is None:
        raise InputError("Reading a table's inputs needs the model's columns.")
    if all(isinstance(item, Mapping) for item in items):
        one_row = isinstance(x, Mapping) and not any(map(pd.api.types.is_list_like, x.values()))
        items = [pd.DataFrame([x] if one_row else x)]
    elif not all(_is_location(item) or isinstance(item, pd.DataFrame) for item in items):
        raise InputError(f"This model matches columns by name. Give a sheet or a DataFrame with {listed(columns)}.")
    parts: list[Part] = []
    for item in items:
        sheet = _sheet(item, options, list(columns))
        rows, cells = np.arange(len(sheet.cells)), cells_of(sheet, options)
        frame = TableRows(pd.DataFrame(index=rows), cells=cells).select(rows, columns)
        parts.append((TableRows(frame), _described(sheet, options), sheet.notes))
    return parts


def _terms(items: list[Any], column: str | None, options: Options) -> list[Part]:
    def is_file(item: Any) -> bool:
        if isinstance(item, str):
            return ":" not in item.removeprefix(os.path.splitdrive(item)[0]) or os.path.exists(item)  # noqa: PTH110
        return isinstance(item, os.PathLike | pd.DataFrame)

    if not any(map(is_file, items)):
        # A flat list of single ids is one patient's, as one term is hardly a patient.
        flat = all(isinstance(item, str) and item.count(":") == 1 for item in items)
        cells = [item if isinstance(item, str) else "|".join(map(str, item)) for item in ([items] if flat else items)]
        terms = parse_terms(pd.Series(cells, dtype="str"), "the inputs")
        return [(Terms(terms, column or "terms"), pd.DataFrame(index=range(len(terms))), [])]
    parts: list[Part] = []
    for item in items:
        if _is_location(item) and not is_sheet(path := _existing(item)):
            sheet, name = read_packets([path], options.encoding), "terms"
        else:
            sheet = _sheet(item, options, [column or "terms"])
            name = _terms_in(sheet, options.terms or column or "terms", options)
        terms = parse_terms(sheet.text(name), sheet.name)
        parts.append((Terms(terms, column or name), _described(sheet, options), sheet.notes))
    return parts


def _terms_in(sheet: Sheet, column: str, options: Options) -> str:
    found = matching(column, sheet.cells.columns) or Roles(sheet.cells, sheet.name, options).settle("terms")
    if found is None:
        raise InputError(f'The model needs the column "{column}", and {sheet.name} has {listed(sheet.cells)}. Add it.')
    return found
