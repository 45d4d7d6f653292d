"""`Cohort.read`: choosing the reader for a source."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed, unknown
from tasksets.common.formats import is_scan
from tasksets.common.options import AnyPath, Options
from tasksets.inputs.base import SCHEMAS, described
from tasksets.inputs.files.folders import read_folder
from tasksets.inputs.npz import read_npz
from tasksets.inputs.schema import Schema, settle_roles
from tasksets.reading.assembly import assemble
from tasksets.sheets.columns import Roles
from tasksets.sheets.phenopackets import holds_packets, read_packets
from tasksets.sheets.sheet import Sheet, read_sheet

_FOR_SHEETS = ("features", "categories", "path", "mask", "question", "raters", "terms", "ontology", "files", "sheet")


def read_cohort(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
    if options.kind:
        SCHEMAS.named(options.kind)
    cohort = _read(source, options)
    if options.kind and options.kind not in (cohort.kind, cohort.schema.inner and cohort.schema.inner.kind):
        raise InputError(f'These inputs are {described(cohort.kind)}, not of the kind "{options.kind}". Check kind=.')
    return cohort


def _read(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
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
    for schema in _schemas(options):
        if draft := schema.claim_path(path, options):
            return assemble(draft, options)
    if path.suffix.lower() == ".json" or (path.is_dir() and holds_packets(path)):
        return from_packets(path, options)
    if path.is_dir():
        options.refuse("a folder of pictures", *_FOR_SHEETS)
        return assemble(read_folder(Path(os.path.abspath(path)), options), options)  # noqa: PTH100 - keeps links
    if path.suffix.lower() == ".npz":
        options.refuse("an .npz archive", *_FOR_SHEETS)
        return assemble(read_npz(path, options), options)
    if is_scan(path):
        raise InputError(f'"{path}" is one picture. Give a sheet that lists pictures, or a folder of class folders.')
    return from_sheet(read_sheet(path, options), options)


def from_packets(path: Path, options: Options) -> Cohort:
    sheet = read_packets([path], options.encoding)
    return from_sheet(sheet, replace(options, terms="terms", label=options.label or "label"))


def from_sheet(sheet: Sheet, options: Options) -> Cohort:
    if options.raters and (options.label or options.label_type not in (None, "class")):
        raise InputError("raters= gives the labels, which are classes. Leave out label= and label_type=.")
    roles = Roles(sheet.cells, sheet.name, options)
    drafts = (schema.claim(sheet, roles, options) for schema in _schemas(options))
    if (draft := next(filter(None, drafts), None)) is None:
        raise InputError(
            f'{sheet.name} has no inputs of the kind "{options.kind}" among its columns {listed(sheet.cells)}. '
            "Name their column, or leave out kind=."
        )
    settle_roles(roles, options)
    if options.group is None and (group := roles.taken.get("group")) and not options.terms:
        draft.notes.append(f'Rows with one "{group}" stay on one side of a split. If that is not meant, ignore= it.')
    draft.separator, draft.raters = sheet.separator, roles.raters
    return assemble(draft, options)


def _schemas(options: Options) -> list[type[Schema]]:
    """The kinds to ask, in turn."""
    if options.kind:
        return [SCHEMAS[options.kind]]
    return sorted(SCHEMAS.values(), key=lambda schema: schema.turn)
