"""Joining a hospital's sheet to a PACS export, by the ids in the DICOM headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import Options
from tasksets.inputs.base import Draft
from tasksets.inputs.files.source import Files
from tasksets.inputs.schema import compiled, text_columns
from tasksets.scans.decode import name_of
from tasksets.scans.pacs import Series, index_folder
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet

ALL = "all"
# The role of a column and the field of a series that it matches, from the most exact to the least.
_KEYS = {"series_uid": "series_uid", "accession": "accession", "study_uid": "study_uid", "patient": "patient_id"}


def chosen_series(found: list[Series], pattern: str | None, where: str) -> list[Series]:
    """The series whose description is `pattern`, or else matches it."""
    if not found:
        raise InputError(f"{where} holds no DICOM images. Check the folder.")
    if pattern in (None, ALL):
        return found
    # "T1" means the series of that name before it means "T1 post", and "T1+C" is rarely meant as a pattern.
    chosen = [series for series in found if series.description.casefold() == str(pattern).casefold()]
    if not chosen:
        search = compiled("series", str(pattern), re.IGNORECASE).search
        chosen = [series for series in found if search(series.description)]
    if not chosen:
        raise InputError(f'No series of {where} fits series="{pattern}". There are {_descriptions(found)}.')
    return chosen


def count_series(found: list[Series]) -> int:
    """The number of DICOM series. Several samples may be of one, as the photographs of two eyes are."""
    return len({(each.patient_id, each.study_uid, each.series_uid or each.files, each.description) for each in found})


def skipped_note(skipped: Mapping[str, int]) -> list[str]:
    counts = ", ".join(f"{reason} ({count:,})" for reason, count in skipped.items() if count)
    return [f"Skipped: {counts}."] if counts else []


def header_columns(samples: list[Series], index: pd.Index) -> pd.DataFrame:
    """What the headers say of each sample, with `path`, `patient` and `site` among it."""
    columns = {
        "path": [str(name_of(series.location)) for series in samples],
        "patient": [series.patient_id for series in samples],
        "site": [series.institution for series in samples],
        "accession": [series.accession for series in samples],
        "series": [series.description for series in samples],
        "modality": [series.modality for series in samples],
    }
    return pd.DataFrame(text_columns(columns, index))


def join_export(sheet: Sheet, roles: Roles, options: Options) -> Draft:
    folder = Path(str(options.files)).expanduser().absolute()
    role = next((role for role in _KEYS if roles.settle(role)), None)
    if role is None:
        raise InputError(
            f"Nothing in {sheet.name} leads to the files: it has the columns {listed(sheet.cells)}. Name the column "
            'of paths with path= or that of patient ids with patient=, or call that of accession numbers "accession".'
        )
    column, export = roles.taken[role], index_folder(folder)
    wanted = chosen_series(export.series, options.series, f'"{folder}"')
    by_key = defaultdict(list)
    for series in wanted:
        by_key[getattr(series, _KEYS[role]).casefold()].append(series)
    by_key.pop("", None)
    keys = sheet.text(column).fillna("")
    matches = {row: by_key.get(key.casefold(), []) for row, key in keys.items()}
    unmatched = keys[[not found for found in matches.values()]]
    zeros = set(unmatched.str.casefold().str.lstrip("0")) & {key.lstrip("0") for key in by_key}
    hint = " Some differ only in leading zeros, which spreadsheets drop: keep the column as text." if zeros else ""
    if len(unmatched) == len(keys):
        raise InputError(
            f'No "{column}" of {sheet.name} is in the headers under "{folder}": the sheet has {listed(keys, 3)}, '
            f"and the headers have {listed(by_key, 3) or 'none'}.{hint or ' Check that the two belong together.'}"
        )
    _check_choice(keys, matches, sheet.name, options.series)
    samples = [series for found in matches.values() for series in found]
    table = sheet.cells.loc[[row for row, found in matches.items() for _ in found]]
    table = table if table.index.is_unique else table.set_axis(_sub_rows(table.index))
    headers = header_columns(samples, table.index)
    if "patient" in roles.taken:
        _check_patients(sheet, table[roles.taken["patient"]].astype("str"), headers["patient"])

    sheet.notes += skipped_note(export.skipped | {"series that do not fit series=": len(export.series) - len(wanted)})
    if len(unmatched):
        rows = ", ".join(f'"{key}" (row {row})' for row, key in unmatched.head(20).items())
        sheet.notes.append(f"{counted(len(unmatched), 'row')} left out, as no series matched: {rows}.{hint}")
    used = {series.files for series in samples}
    if spare := [getattr(series, _KEYS[role]) for series in wanted if series.files not in used]:
        sheet.notes.append(f"{counted(len(spare), 'series', 'series')} left out, as no row matched: {listed(spare)}.")
    found = {name: headers.pop(name) for name in ("path", "patient", "site")}
    table = table.join(headers[headers.columns.difference(table.columns, sort=False)])
    source = Files(series.location for series in samples)
    return Draft(source, table, sheet.name, roles.taken, found, sheet.notes, folder)


def _sub_rows(rows: pd.Index) -> list[str]:
    places = pd.Series(rows).groupby(rows).cumcount()
    return [f"{row} (picture {place + 1})" for row, place in zip(rows, places, strict=True)]


def _descriptions(found: list[Series]) -> str:
    counts = Counter(series.description for series in found).most_common(15)
    return ", ".join(f'"{description}" ({count:,})' for description, count in counts)


def _check_choice(keys: pd.Series, matches: dict[int, list[Series]], name: str, pattern: str | None) -> None:
    several = {row: found for row, found in matches.items() if count_series(found) > 1}
    if shared := [keys[row] for row, found in several.items() if len({series.patient_id for series in found}) > 1]:
        raise InputError(f'Several patients have the "{keys.name}" {listed(shared)}. Read each hospital by itself.')
    if several and pattern != ALL:
        candidates = [series for found in several.values() for series in found]
        raise InputError(
            f"{counted(len(several), 'row')} of {name}, such as {listed(keys[list(several)], 3)}, could mean several "
            f"series: {_descriptions(candidates)}. Give series= a description or a pattern that fits one of each, "
            f'or series="{ALL}" to make each a sample.'
        )


def _check_patients(sheet: Sheet, written: pd.Series, headers: pd.Series) -> None:
    """A sheet may use other ids than the headers do, but one patient there must be one patient here."""
    both = pd.DataFrame({"written": written.str.casefold(), "header": headers.str.casefold()}).dropna()
    agree = both["written"] == both["header"]
    if agree.any() and (wrong := ~agree & (both["written"].str.lstrip("0") != both["header"].str.lstrip("0"))).any():
        row = wrong.idxmax()
        raise InputError(
            f'Row {row} of {sheet.name} is of patient "{written[row]}", and its series is of "{headers[row]}" '
            f"({counted(int(wrong.sum()), 'such row')} in all). Mend the patient or the number that names the series."
        )
    if len(both) and not agree.any():
        sheet.notes.append("The sheet's patient ids are not those of the DICOM headers, and the sheet's were used.")
