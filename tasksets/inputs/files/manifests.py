"""Sheets that list pictures or volumes by their paths."""

import os
import re
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import NOT_DICOM_SUFFIXES, SUFFIXES, is_dicom
from tasksets.common.options import Options
from tasksets.inputs.base import Draft
from tasksets.inputs.files.exports import chosen_series, count_series
from tasksets.inputs.files.paths import folder_of, locate, named_files
from tasksets.inputs.files.source import Files
from tasksets.inputs.schema import text_columns
from tasksets.scans.decode import Location, name_of
from tasksets.scans.dicom.header import read_header
from tasksets.scans.pacs import index_folder
from tasksets.sheets.columns import Roles, loose
from tasksets.sheets.sheet import Sheet

_VAGUE = {"id", "idcode", "name", "scan", "scanid", "case", "caseid", "sample", "sampleid", "isicid"}


def path_column(sheet: Sheet, roles: Roles, options: Options) -> str | None:
    """The column whose cells are the names of pictures, or else the one that is called like it."""
    if any(column.lower().endswith(SUFFIXES) for column in sheet.cells):
        raise InputError(f'{sheet.name} starts with {listed(sheet.cells, 4)}. Add a header, such as "path,label".')
    masks = roles.spelled("mask")
    first = sheet.cells.iloc[0].to_dict()  # Looking into every column of numbers would slow a wide table.
    worded = [name for name in roles.free if name not in masks and not re.fullmatch(r"[\d.,+-]+", str(first[name]))]
    with_files = [name for name in worded if _names_files(sheet.cells[name])]
    if "path" not in roles.taken and (roles.features or "terms" in roles.taken):
        return None
    spelled = [column for column in roles.spelled("path") if not _is_measured(column, sheet.cells[column])]
    # Of a path and a bare name for the same files, the path says more.
    likely = [column for column in with_files if column in spelled] or with_files or spelled
    with_folders = [column for column in likely if sheet.text(column).head(50).str.contains(r"[/\\]").any()]
    return roles.settle("path", with_folders or likely or _ids_of_files(sheet, roles, folder_of(sheet, options)))


def _ids_of_files(sheet: Sheet, roles: Roles, folder: Path) -> list[str]:
    """A column with a name as vague as "id" holds files only if its first ids are pictures near the sheet."""
    vague = [column for column in roles.free if loose(column) in _VAGUE]
    if not vague or "path" in roles.taken or not os.access(folder, os.R_OK) or not folder.is_dir():
        return []
    places = [folder, *islice(filter(os.path.isdir, folder.iterdir()), 50)]

    def is_picture(name: str) -> bool:
        return any(os.path.isfile(f"{place}/{name}{suffix}") for place in places for suffix in SUFFIXES)  # noqa: PTH113

    firsts = {column: sheet.text(column).dropna().head(3) for column in vague}
    return [column for column, names in firsts.items() if len(names) and all(map(is_picture, names))]


def _names_files(column: pd.Series) -> bool:
    if column.dtype != "str":
        return False
    some = column.array.dropna()[:50].to_numpy()  # Series methods would cost a wide table seconds.
    return sum(cell.lower().endswith(SUFFIXES) for cell in some) * 2 > len(some)


def _is_measured(name: str, column: pd.Series) -> bool:
    """A volume may be a number of millilitres, and an image a yes or a no."""
    some = column.dropna().head(50).astype("str").str.lower()
    pattern = r"[\d.,]+|na|n/a" if name.casefold().startswith("volume") else "yes|no|true|false"
    return bool(some.str.fullmatch(pattern).all())


def read_manifest(sheet: Sheet, roles: Roles, options: Options) -> Draft:
    folder, locations = folder_of(sheet, options), find_inputs(sheet, roles.taken["path"], options)
    table, paths = sheet.cells, list(map(name_of, locations))
    found = {"path": list(map(str, paths))}
    spelled = [column for column in roles.spelled("mask") if sheet.text(column).str.contains(r"[./\\]").any()]
    if mask := roles.settle("mask", spelled):
        names = sheet.text(mask)
        table = table.assign(**{mask: names.map(locate(names, folder, sheet.name)).astype("str")})
    wanted = [role for role in ("patient", "site") if role not in roles.taken and options[role] is None]
    if "patient" in wanted and any(tags := for_all(_dicom_tags, paths, "Reading DICOM headers")):
        found |= {role: [each.get(role, "") for each in tags] for role in ("patient", "site")}
        sheet.notes.append(f"Taken from the DICOM headers: {' and '.join(wanted)}.")
    return Draft(
        Files(locations), table, sheet.name, roles.taken, text_columns(found, table.index), sheet.notes, folder
    )


def find_inputs(sheet: Sheet, column: str, options: Options, keep_missing: bool = False) -> list[Location]:
    """What each row names. With `series=`, a folder stands for the one series in it that fits."""
    paths, one_series = named_files(sheet, column, options, keep_missing=keep_missing), cache(_one_series)
    if options.series is None:
        return list(paths)
    return [one_series(path, options.series, keep_missing) if path.is_dir() else path for path in paths]


def _one_series(folder: Path, pattern: str, keep_bad: bool) -> Location:
    if (export := index_folder(folder, keep_bad)).damaged:
        return export.damaged[0]  # It may be of the series that is meant, and fails when it is decoded.
    found = chosen_series(export.samples, pattern, folder)
    if count_series(found) < len(found):
        raise InputError(f'"{folder}" holds {len(found)} separate pictures. List each file in a row of its own.')
    if len(found) > 1:
        described = listed(sample.tags["series"] for sample in found)
        raise InputError(f'"{folder}" has several series: {described}. Give series= a pattern that fits one.')
    return found[0].location


def _dicom_tags(path: Path) -> dict[str, str]:
    """The tags of a DICOM file, or of a series folder's first; none for any other input."""
    if path.name.lower().endswith(NOT_DICOM_SUFFIXES):
        return {}
    for file in path.rglob("*") if path.is_dir() else [path]:
        if not file.name.upper().startswith((".", "DICOMDIR")) and not file.is_dir() and is_dicom(file):
            return read_header(file).tags
    return {}
