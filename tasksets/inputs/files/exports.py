"""Joining a hospital's sheet to a PACS export, by the ids in the DICOM headers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.options import Options
from tasksets.inputs.base import Draft
from tasksets.inputs.files.paths import folder_of
from tasksets.inputs.files.source import Files
from tasksets.inputs.schema import compiled
from tasksets.scans.decode import name_of
from tasksets.scans.pacs import Sample, index_folder
from tasksets.sheets.columns import Roles
from tasksets.sheets.sheet import Sheet

ALL, UNFIT = "all", "series that do not fit series="
KEYS = ("series_uid", "accession", "study_uid", "patient")  # The ids that lead to a sample, the most exact first.
_SHOWN = ("patient", "site", "accession", "series", "modality")  # The tags that become columns.


def chosen_series(found: list[Sample], pattern: str | None, folder: Path) -> list[Sample]:
    """The samples whose series' description is `pattern`, or else matches it."""
    if pattern in (None, ALL) or not found:
        return found
    # "T1" means the series of that name before it means "T1 post", and "T1+C" is rarely meant as a pattern.
    chosen = [sample for sample in found if sample.tags["series"].casefold() == str(pattern).casefold()]
    if not chosen:
        search = compiled("series", str(pattern), re.IGNORECASE).search
        chosen = [sample for sample in found if search(sample.tags["series"])]
    if not chosen:
        raise InputError(f'No series of "{folder}" fits series="{pattern}". There are {_descriptions(found)}.')
    return chosen


def count_series(found: list[Sample]) -> int:
    """The number of DICOM series. Several samples may be of one, as the photographs of two eyes are."""
    identity = itemgetter("patient", "study_uid", "series")
    return len({(identity(sample.tags), sample.tags["series_uid"] or sample.first) for sample in found})


def skipped_note(skipped: Mapping[str, int]) -> list[str]:
    counts = ", ".join(f"{reason} ({count:,})" for reason, count in skipped.items() if count)
    return [f"Skipped: {counts}."] if counts else []


def header_columns(samples: list[Sample], index: pd.Index | None = None) -> pd.DataFrame:
    """Each sample's `path`, `patient` and `site`, and whatever else the header of any says."""
    rows = [
        {"path": str(name_of(location)), "patient": None, "site": None}
        | {tag: tags[tag] for tag in _SHOWN if tags.get(tag)}
        for location, _, tags in samples
    ]
    return pd.DataFrame(rows, index, dtype="str")


def draft_of(samples: list[Sample], table: pd.DataFrame, name: str, **fields: Any) -> Draft:
    """The draft of a table with a row for each sample, to which their headers add columns."""
    headers = header_columns(samples, table.index)
    found = {role: headers.pop(role) for role in ("path", "patient", "site")}
    table = table.join(headers[headers.columns.difference(table.columns, sort=False)])
    return Draft(Files([sample.location for sample in samples]), table, name, found=found, **fields)


def join_export(sheet: Sheet, roles: Roles, options: Options, keep_bad: bool = False) -> Draft:
    """The samples under `files=` that the sheet's rows name.

    With `keep_bad`, a file with a damaged header fails when it is decoded: with a series beside it, or else as a
    further row, since nothing says which of the sheet's it is.
    """
    folder, role = folder_of(sheet, options), next(filter(roles.settle, KEYS), None)
    if role is None:
        raise InputError(
            f"Nothing in {sheet.name} leads to the files: it has the columns {listed(sheet.cells)}. Name the column "
            'of paths with path= or that of patient ids with patient=, or call that of accession numbers "accession".'
        )
    column, export = roles.taken[role], index_folder(folder, keep_bad)
    wanted = chosen_series(export.samples, options.series, folder)
    by_key = defaultdict(list)
    for sample in wanted:
        by_key[sample.tags[role].casefold()].append(sample)
    by_key.pop("", None)
    keys = sheet.text(column).fillna("")
    matches = {row: by_key.get(key.casefold(), []) for row, key in keys.items()}
    unmatched = keys[[not found for found in matches.values()]]
    zeros = {key.casefold().lstrip("0") for key in unmatched} & {key.lstrip("0") for key in by_key}
    hint = " Some differ only in leading zeros, which spreadsheets drop: keep the column as text." if zeros else ""
    if export.damaged:
        hint += f" The header of {listed(export.damaged)} is damaged or cut short: copy or export it again."
    if len(unmatched) == len(keys):
        raise InputError(
            f'No "{column}" of {sheet.name} is in the headers under "{folder}": the sheet has {listed(keys, 3)}, '
            f"and the headers have {listed(by_key, 3) or 'none'}.{hint or ' Check that the two belong together.'}"
        )
    _check_choice(keys, matches, sheet.name, options.series)
    samples = [sample for found in matches.values() for sample in found]
    table = sheet.cells.loc[[row for row, found in matches.items() for _ in found]]
    if not table.index.is_unique:
        table.index = [f"{row} (picture {n + 1})" for row, found in matches.items() for n in range(len(found))]
    used = {sample.first for sample in samples}
    samples += map(Sample.of_file, export.damaged)
    table = table.reindex([*table.index, *export.damaged])
    draft = draft_of(samples, table, sheet.name, columns=roles.taken, notes=sheet.notes, folder=folder)
    if "patient" in roles.taken:
        _check_patients(sheet, table[roles.taken["patient"]].astype("str"), draft.found["patient"])

    sheet.notes += skipped_note({**export.skipped, UNFIT: len(export.samples) - len(wanted)})
    if len(unmatched):
        rows = ", ".join(f'"{key}" (row {row})' for row, key in unmatched.head(20).items())
        sheet.notes.append(f"{counted(len(unmatched), 'row')} left out, as no series matched: {rows}.{hint}")
    if spare := [sample.tags[role] for sample in wanted if sample.first not in used]:
        sheet.notes.append(f"{counted(len(spare), 'series', 'series')} left out, as no row matched: {listed(spare)}.")
    return draft


def _descriptions(found: list[Sample]) -> str:
    counts = Counter(sample.tags["series"] for sample in found).most_common(15)
    return ", ".join(f'"{description}" ({count:,})' for description, count in counts)


def _check_choice(keys: pd.Series, matches: dict[int, list[Sample]], name: str, pattern: str | None) -> None:
    several = {row: found for row, found in matches.items() if count_series(found) > 1}
    if shared := [keys[row] for row, found in several.items() if len({each.tags["patient"] for each in found}) > 1]:
        raise InputError(f'Several patients have the "{keys.name}" {listed(shared)}. Read each hospital by itself.')
    if several and pattern != ALL:
        candidates = [sample for found in several.values() for sample in found]
        raise InputError(
            f"{counted(len(several), 'row')} of {name}, such as {listed(keys[list(several)], 3)}, could mean several "
            f"series: {_descriptions(candidates)}. Give series= a description or a pattern that fits one of each, "
            f'or series="{ALL}" to make each a sample.'
        )


def _check_patients(sheet: Sheet, written: pd.Series, headers: pd.Series) -> None:
    """A sheet may use other ids than the headers do, but one patient there must be one patient here."""
    known = written.notna() & headers.notna()
    ours, theirs = written[known].str.casefold(), headers[known].str.casefold()
    if (ours == theirs).any():
        if (wrong := ours.str.lstrip("0") != theirs.str.lstrip("0")).any():
            row = wrong.idxmax()
            raise InputError(
                f'Row {row} of {sheet.name} is of patient "{written[row]}", and its series is of "{headers[row]}" '
                f"({counted(wrong.sum(), 'such row')} in all). Mend the patient or the number that names the series."
            )
    elif known.any():
        sheet.notes.append("The sheet's patient ids are not those of the DICOM headers, and the sheet's were used.")
