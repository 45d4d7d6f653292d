"""Choosing a table's features. Identifiers are never among them."""

import re

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.options import Options
from tasksets.sheets.columns import PERSON_IDS, SPELLINGS, Roles, loose, named, repeats
from tasksets.sheets.redcap import STRUCTURE
from tasksets.sheets.sheet import Sheet
from tasksets.sheets.values import Cells

_IDENTIFIERS = {
    *("", "no", "nr", "index", "row", "rownumber", "record", "case", "sample", "specimen", "encounter", "barcode"),
    *("name", "fullname", "firstname", "lastname", "surname", "givenname", "familyname", "patientname", "initials"),
    *("ssn", "email", "phone", "telephone", "address", "doi", "url", "split", "fold"),
    *("caseid", "sampleid", "recordid", "studyid", "visitid", "encounterid", "rowid"),
    *("forename", "nextofkin", "postcode", "zipcode", "mobile", "emailaddress", *map(loose, STRUCTURE)),
}.union(PERSON_IDS, *(SPELLINGS[role] for role in ("patient", "accession", "study_uid", "series_uid")))
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|guid|mrn|identifier)$|^id[\W_]|^unnamed: \d+$|^redcap_)|[a-z](ID|Id|UID)$"
    r"|(?i:^(case|record|sample|specimen|study|chart|nhs|phone|serial|insurance)[\W_]?(no\.?|nr\.?|num|number|#)$)"
    r"|(?i:^(patient|pt|child|mother|father|doctor|physician|gp|maiden|middle)('?s)?[\W_]*(name|initials|address)$)"
)
_REMARKS_NAME = re.compile(r"(?i)(^|[\W_])(notes?|comments?|remarks?|free[\W_]?text|narrative|memo)[\W_\d]*$")
# Codes of diagnoses and of genes are shorter.
_SERIAL = re.compile(r"[A-Za-z]{1,4}[ #/-]?\d{4,}[A-Za-z]?|\d{6,}|\d{3}[ -]\d{2,3}[ -]\d{4}|\S+@\S+\.\S+")
_WORDS = re.compile(r"[^\W\d_](?:[^\W\d_]|[',.-])*(?: (?:[^\W\d_]|['.-])+)+")
# With fewer rows, values that all differ are a weak sign.
_ROWS_TO_TELL = 20
_MOST_VISITS = 8  # Where patients are unknown, an id that has more rows than this on average is a category.


def read_features(sheet: Sheet, roles: Roles, options: Options) -> tuple[pd.DataFrame, Cells, list[str]]:
    """The parsed features, the cells that they came from, and the names of the columns that were left out as empty.

    The features are the columns named in `features`, or else all that have no other role and identify nobody.
    """
    for role in ("label", "patient", "group", "bag"):
        if (column := roles.taken.get(role)) in roles.features:
            raise InputError(f'"{column}" is the {role}, so it cannot be a feature. Take it out of features=.')
    if both := set(roles.features).intersection(roles.ignored):
        raise InputError(f"{listed(both)} is in both features= and ignore=. Take it out of one.")
    usable = sheet.cells.drop(columns=[*roles.ignored, roles.taken.get("label")], errors="ignore")
    cells = Cells(usable, sheet.name, sheet.separator, options.decimal, options.dates, sheet.notes)
    categories = [named(name, sheet.cells) for name in options.categories]
    asked = roles.features or categories  # What the user named is used, whatever it looks like.
    candidates, categories = roles.features or roles.free, [*categories, *sheet.categories]
    identifiers = [name for name in candidates if name not in asked and _is_called_identifier(sheet, name)]
    frame = cells.typed(
        {name: "category" if name in categories else None for name in candidates if name not in identifiers}
    )
    empty = [name for name in frame.columns[frame.isna().all()] if name not in asked]
    doubtful = frame.drop(columns=asked + empty, errors="ignore")
    patients = sheet.cells.get(roles.taken.get("patient") or roles.taken.get("group"))
    numbers, text = doubtful.select_dtypes("number"), doubtful.select_dtypes("str")
    whole = numbers.loc[:, ~(numbers > np.floor(numbers)).any()]
    identifiers += [name for name, values in whole.items() if _is_numbering(values.to_numpy(), patients)]
    personal = {name: kind for name, values in text.items() if (kind := _personal(values, sheet, patients))}
    roles.group_by([name for name, kind in personal.items() if kind == "id" and repeats(frame[name])])
    # Where nothing else is known of the patients, a few rows cannot show that varied text says nothing.
    nothing_else = len(personal) + len(empty) == frame.shape[1]
    identifiers += [name for name, kind in personal.items() if not (nothing_else and kind == "varied")]
    features = frame.drop(columns=identifiers + empty, errors="ignore")
    if features.empty:
        raise InputError(
            f"{sheet.name} has no inputs among its columns {listed(sheet.cells)}. "
            "Name its column of files with path=, that of notes with text=, its PACS export with files=, "
            "or its features with features=."
        )
    large = features.max(numeric_only=True).between(2**24, 1e19)
    if codes := [name for name in large.index[large] if _are_long_codes(features[name].dropna())]:
        features[codes] = cells.typed(dict.fromkeys(codes, "category"))
        sheet.notes.append(f"Read as categories, since their numbers are long codes: {listed(codes)}.")
    if identifiers:
        sheet.notes.append(f"Not used, as identifiers or free text: {listed(identifiers)}. features= overrides this.")
    if empty:
        sheet.notes.append(f"Not used, as they are empty: {listed(empty)}.")
    return features, cells, empty


def _is_called_identifier(sheet: Sheet, column: str) -> bool:
    if loose(column) in _IDENTIFIERS or _IDENTIFIER_NAME.search(column):
        return True
    # A "note" may be a grade too.
    return bool(_REMARKS_NAME.search(column) and sheet.text(column).str.contains(r"[^\d\s.,+-]{3}").any())


def _personal(values: pd.Series, sheet: Sheet, patients: pd.Series | None) -> str | None:
    """Why a column of text is no feature: it is an "id", "prose" or too "varied" for its rows. None if it is one."""
    distinct, rows = values.dropna().drop_duplicates(), values.count()
    people = rows if patients is None else min(rows, patients.nunique())
    differs = len(distinct) >= 0.6 * people
    if not differs and (patients is not None or len(distinct) < 2 or rows > _MOST_VISITS * len(distinct)):
        return None
    written = sheet.text(str(values.name))[distinct.index[:200]].tolist()
    if all(map(_SERIAL.fullmatch, written)):
        return "id"
    if not differs:
        return None
    words = np.median([len(cell.split()) for cell in written])
    if words >= 6 or (words >= 3 and len(distinct) == people and (people >= 6 or 2 * rows < len(values))):
        return "prose"
    if len(distinct) >= max(4, people) and all(_WORDS.fullmatch(cell) and cell.istitle() for cell in written):
        return "id"  # People's names.
    return "prose" if len(distinct) >= _ROWS_TO_TELL else "varied" if len(distinct) > 10 else None


def _are_long_codes(values: pd.Series) -> bool:
    """Whether float32 would merge whole numbers that recur, or a good part of them, which it never does to amounts."""
    distinct, kept = values.nunique(), values.clip(-1e19).astype("float32").nunique()
    return kept < distinct and (2 * distinct <= len(values) or kept < 0.9 * distinct) and not (values % 1).any()


def _is_numbering(values: np.ndarray, patients: pd.Series | None) -> bool:
    """Whether whole numbers tell rows or patients apart, in a way that no measurement does."""
    filled = ~np.isnan(values)
    if len(distinct := np.unique(values[filled])) < _ROWS_TO_TELL:
        return False
    low, high = int(distinct[0]), int(distinct[-1])
    counter = high - low < 1.2 * len(distinct)
    # Counts of platelets or viruses are as long, but rounded, or spread over several lengths.
    serial = low >= 1e6 and len(str(low)) == len(str(high)) and any(distinct % 10)
    if not (counter or serial):
        return False
    owners = [] if patients is None else pd.factorize(patients[filled])[0]
    return len(distinct) == filled.sum() or np.array_equal(pd.factorize(values[filled])[0], owners)
