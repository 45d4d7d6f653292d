"""`Cohort.read`: choosing the reader for a source."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed, unknown
from tasksets.common.formats import is_scan
from tasksets.common.options import EACH_ROW, AnyPath, Options
from tasksets.common.text import as_strings
from tasksets.inputs.features import read_features
from tasksets.inputs.files.exports import join_export
from tasksets.inputs.files.folders import read_folder
from tasksets.inputs.files.manifests import path_column, read_manifest
from tasksets.inputs.nested.questions import asked
from tasksets.inputs.npz import read_npz
from tasksets.reading.assembly import ROLES, Draft, assemble
from tasksets.reading.terms import read_terms
from tasksets.sheets.columns import Roles
from tasksets.sheets.phenopackets import holds_packets, read_packets
from tasksets.sheets.sheet import Sheet, read_sheet
from tasksets.sheets.terms import terms_column

_FOR_TABLES = ("features", "categories")
_FOR_SHEETS = (*_FOR_TABLES, "path", "mask", "question", "raters", "terms", "ontology", "files", "sheet")


def read_cohort(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
    if isinstance(source, pd.DataFrame):
        return from_sheet(read_sheet(source, options), options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cohort.read takes a path or a DataFrame, not a {type(source).__name__}. Try from_arrays.")
    from tasksets.catalog import CATALOG

    path = Path(source).expanduser()
    entry = CATALOG.get(source.casefold()) if isinstance(source, str) else None
    if entry and (options.files or not path.exists()):
        return entry.read(options)
    if not path.exists():
        if isinstance(source, str) and source.isalnum():
            raise unknown("file, folder or data set", source, CATALOG)
        raise InputError(f'There is no file or folder "{source}". Check the path.')
    if path.suffix.lower() == ".json" or (path.is_dir() and holds_packets(path)):
        return from_packets(path, options)
    if path.is_dir():
        refuse(options, _FOR_SHEETS, "a folder of pictures")
        return assemble(read_folder(Path(os.path.abspath(path)), options), options)  # noqa: PTH100 - keeps links
    if path.suffix.lower() == ".npz":
        refuse(options, _FOR_SHEETS, "an .npz archive")
        return assemble(read_npz(path, options), options)
    if is_scan(path):
        raise InputError(f'"{path}" is one picture. Give a sheet that lists pictures, or a folder of class folders.')
    return from_sheet(read_sheet(path, options), options)


def from_packets(path: Path, options: Options) -> Cohort:
    sheet = read_packets([path], options.encoding)
    return from_sheet(sheet, replace(options, terms="terms", label=options.label or "label"))


def from_sheet(sheet: Sheet, options: Options) -> Cohort:
    roles = Roles(sheet.cells, sheet.name, options)
    has_paths = path_column(sheet, roles, options) is not None
    if options.raters and (options.label or options.label_type not in (None, "class")):
        raise InputError("raters= gives the labels, which are classes. Leave out label= and label_type=.")
    for role in ROLES[bool(options.raters) :]:
        # A column of patients that `each-row` overrules still joins an export, and is no feature.
        if getattr(options, role) in (None, EACH_ROW):
            roles.settle(role)
    if options.group is None and (group := roles.taken.get("group")) and not options.terms:
        sheet.notes.append(f'Rows with one "{group}" stay on one side of a split. If that is not meant, ignore= it.')
    if has_paths or options.files:
        refuse(options, (*_FOR_TABLES, "terms", "ontology"), "pictures")
        draft = read_manifest(sheet, roles, options) if has_paths else join_export(sheet, roles, options)
        if question := roles.settle("question"):
            draft.source = asked(draft.source, as_strings(draft.table[question]), sheet.name)
            draft.found["input"] = pd.Series(draft.table.index, draft.table.index)  # A picture has many answers.
    elif column := terms_column(sheet, roles, options):
        refuse(options, (*_FOR_TABLES, "mask", "question", "series"), "terms")
        draft = Draft(read_terms(sheet, column, options), sheet.cells, sheet.name, roles.taken, notes=sheet.notes)
    else:
        refuse(options, ("mask", "question", "series"), "a table with no column of files")
        draft = Draft(read_features(sheet, roles, options), sheet.cells, sheet.name, roles.taken, notes=sheet.notes)
    draft.separator, draft.raters = sheet.separator, roles.raters
    return assemble(draft, options)


def refuse(options: Options, keywords: tuple[str, ...], what: str) -> None:
    """A keyword that would do nothing is a misunderstanding, which the user had better hear of."""
    if idle := [f"{keyword}=" for keyword in keywords if getattr(options, keyword)]:
        raise InputError(f"The source is read as {what}, so {listed(idle)} cannot apply. Leave that out.")
