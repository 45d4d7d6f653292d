"""`Cohort.read`: choosing the reader for a source."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.catalog import CATALOG
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.formats import is_scan
from tasksets.common.options import AnyPath, Options
from tasksets.inputs.base import SCHEMAS, Schema
from tasksets.inputs.files.folders import read_folder
from tasksets.inputs.npz import read_npz
from tasksets.inputs.schema import check_keywords, claimed, schemas_for
from tasksets.reading.assembly import assemble
from tasksets.sheets.sheet import read_sheet

_FOR_SHEETS = ("features", "categories", "path", "mask", "question", "raters", "terms", "ontology", "files", "sheet")


def read_cohort(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
    if options.kind:
        SCHEMAS.named(options.kind)
    cohort = _read(source, options)
    check_keywords(cohort.source.schema, options)
    return cohort


def read_labelled(source: AnyPath | pd.DataFrame, schema: Schema | None, **settings: Any) -> Cohort:
    """`Cohort.read` for a model with this schema, whose own ontology gives terms' names their ids."""
    return Cohort.read(source, **(schema.reading_defaults if schema else {}) | settings)


def _read(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
    if isinstance(source, pd.DataFrame):
        return assemble(claimed(read_sheet(source, options), options), options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Cohort.read takes a path or a DataFrame, not a {type(source).__name__}. Try from_arrays.")
    path = Path(source).expanduser()
    entry = CATALOG.get(source.casefold()) if isinstance(source, str) else None
    # `Path.exists` raises on long names, and takes "" for the working folder.
    exists = source != "" and os.path.exists(path)  # noqa: PTH110
    if entry and (options.files or not exists):
        return entry.read(options)
    if not exists:
        if isinstance(source, str) and source.isalnum():
            raise unknown("file, folder or data set", source, CATALOG)
        raise InputError(f'There is no file or folder "{source}". Check the path.')
    for schema in schemas_for(options):
        if draft := schema.claim_path(path, options):
            return assemble(draft, options)
    if path.is_dir():
        options.refuse("a folder of pictures", *_FOR_SHEETS)
        return assemble(read_folder(Path(os.path.abspath(path)), options), options)  # noqa: PTH100 - keeps links
    if path.suffix.lower() == ".npz":
        options.refuse("an .npz archive", *_FOR_SHEETS)
        return assemble(read_npz(path, options), options)
    if is_scan(path):
        raise InputError(f'"{path}" is one picture. Give a sheet that lists pictures, or a folder of class folders.')
    return assemble(claimed(read_sheet(path, options), options), options)
