"""Choosing a table's features. Identifiers are never among them."""

import re

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.sheets.columns import SPELLINGS, Roles, loose, named
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.values import Cells

_IDENTIFIERS = {
    *("", "no", "nr", "index", "row", "rownumber", "record", "case", "sample", "specimen", "encounter", "barcode"),
    *("name", "fullname", "firstname", "lastname", "surname", "givenname", "familyname", "patientname", "initials"),
    *("ssn", "email", "phone", "telephone", "address", "doi", "url", "split", "fold"),
    *("caseid", "sampleid", "recordid", "studyid", "visitid", "encounterid", "rowid"),
}.union(*(SPELLINGS[role] for role in ("patient", "accession", "study_uid", "series_uid")))
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|mrn|identifier)$|^id[\W_]|^unnamed: \d+$)|[a-z](ID|Id|UID)$"
    r"|(?i:^(case|record|sample|specimen|study|chart|nhs|phone|serial|insurance)[\W_]?(no\.?|nr\.?|num|number|#)$)"
)
# With fewer rows, values that all differ are no sign of anything.
_ROWS_TO_TELL = 20


def cells_of(sheet: Sheet, options: Options, without: list[str] | None = None) -> Cells:
    frame = sheet.cells.drop(columns=without or [])
    return Cells(frame, sheet.name, sheet.separator, options.decimal, options.dates)


def read_features(sheet: Sheet, roles: Roles, options: Options) -> tuple[pd.DataFrame, Cells]:
    """The columns named in `features`, or else all that have no other role and identify nobody."""
    for role in ("label", "patient", "group", "bag"):
        if (column := roles.taken.get(role)) in roles.features:
            raise InputError(f'"{column}" is the {role}, so it cannot be a feature. Take it out of features=.')
    if both := [column for column in roles.features if column in roles.ignored]:
        raise InputError(f"{listed(both)} is in both features= and ignore=. Take it out of one.")
    label = [roles.taken["label"]] if "label" in roles.taken else []
    cells = cells_of(sheet, options, without=[*roles.ignored, *label])
    categories = {named(name, sheet.cells.columns) for name in (*options.categories, *sheet.categories)}
    features, identifiers, empty = {}, [], []
    for column in roles.features or roles.free:
        asked = bool(roles.features) or column in categories.difference(sheet.categories)
        if not asked and (loose(column) in _IDENTIFIERS or _IDENTIFIER_NAME.search(column)):
            identifiers.append(column)
            continue
        values = cells.parse(column, "category" if column in categories else None)
        if not asked and values.isna().all():
            empty.append(column)
        elif not asked and _identifies(values, sheet.cells.get(roles.taken.get("patient"))):
            identifiers.append(column)
        else:
            features[column] = values.array
    if not features:
        raise InputError(
            f"{sheet.name} has no inputs among its columns {listed(sheet.cells)}. "
            "Name its column of files with path=, its PACS export with files=, or its features with features=."
        )
    if identifiers:
        sheet.notes.append(f"Not used, as identifiers or free text: {listed(identifiers)}. features= overrides this.")
    if empty:
        sheet.notes.append(f"Not used, as they are empty: {listed(empty)}.")
    return pd.DataFrame(features), cells


def _identifies(values: pd.Series, patients: pd.Series | None) -> bool:
    """Whether the values tell rows or patients apart, in a way that no measurement does."""
    filled = values.dropna()
    if len(filled) < _ROWS_TO_TELL:
        return False
    distinct = filled.unique()
    if values.dtype.kind != "f":
        people = len(filled) if patients is None else min(len(filled), patients.nunique())
        return len(distinct) >= max(_ROWS_TO_TELL, 0.6 * people)
    if len(distinct) < _ROWS_TO_TELL or (distinct % 1).any():
        return False
    low, high = distinct.min(), distinct.max()
    counter = high - low < 1.2 * len(distinct)
    # Counts of platelets or viruses are as long, but rounded, or spread over several lengths.
    serial = low >= 1e6 and len(str(int(low))) == len(str(int(high))) and bool((distinct % 10).any())
    if not (counter or serial) or len(distinct) == len(filled):
        return bool(counter or serial)
    return patients is not None and np.array_equal(pd.factorize(filled)[0], pd.factorize(patients[values.notna()])[0])
