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
from tasksets.inputs.base import SCHEMAS, Draft, Schema, existing, is_path
from tasksets.inputs.files.folders import read_folder
from tasksets.inputs.npz import read_npz
from tasksets.inputs.schema import check_keywords, claimed, schemas_for
from tasksets.reading.assembly import assemble
from tasksets.sheets.sheet import read_sheet

_FOR_SHEETS = ("features", "categories", "path", "mask", "question", "raters", "terms", "ontology", "files", "sheet")


def read_cohort(source: AnyPath | pd.DataFrame, options: Options) -> Cohort:
    if options.kind:
        SCHEMAS.named(options.kind)
    entry = CATALOG.get(source.casefold()) if isinstance(source, str) else None
    if entry and (options.files or not Path(str(source)).exists()):
        cohort = entry.read(options)
    else:
        cohort = assemble(_draft(source, options), options)
    check_keywords(cohort.source.schema, options)
    return cohort


def read_labelled(source: AnyPath | pd.DataFrame, schema: Schema | None, **settings: Any) -> Cohort:
    """`Cohort.read` for a model with this schema, whose own ontology gives terms' names their ids."""
    return Cohort.read(source, **(schema.reading_defaults if schema else {}) | settings)


def _draft(source: AnyPath | pd.DataFrame, options: Options) -> Draft:
    if isinstance(source, pd.DataFrame):
        return claimed(read_sheet(source, options), options)
    if not is_path(source):
        raise InputError(f"Cohort.read takes a path or a DataFrame, not a {type(source).__name__}. Try from_arrays.")
    if isinstance(source, str) and source.isalnum() and not os.path.exists(source):  # noqa: PTH110
        raise unknown("file, folder or data set", source, CATALOG)
    path = existing(source)
    for schema in schemas_for(options):
        if draft := schema.claim_path(path, options):
            return draft
    if path.is_dir():
        options.refuse("a folder of pictures", *_FOR_SHEETS)
        return read_folder(Path(os.path.abspath(path)), options)  # noqa: PTH100 - keeps links
    if path.suffix.lower() == ".npz":
        options.refuse("an .npz archive", *_FOR_SHEETS)
        return read_npz(path, options)
    if is_scan(path):
        raise InputError(f'"{path}" is one picture. Give a sheet that lists pictures, or a folder of class folders.')
    return claimed(read_sheet(path, options), options)
