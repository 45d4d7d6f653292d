"""Folders of pictures, with a folder for each class or with none."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.faults import faults_of
from tasksets.common.formats import NOT_DICOM_SUFFIXES, files_under, is_dicom, is_scan
from tasksets.common.options import Options
from tasksets.inputs.base import Draft
from tasksets.inputs.files.exports import chosen_series, header_columns, skipped_note
from tasksets.inputs.files.source import Files
from tasksets.inputs.schema import text_columns
from tasksets.scans.decode import name_of
from tasksets.scans.dicom import read_header
from tasksets.scans.pacs import Export, Series, index_files
from tasksets.sheets.sheet import is_sheet

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_CONTAINERS = {"images", "imgs", "img", "pictures", "photos", "scans", "volumes", "masks", "dicom", "data", "files"}


def samples_under(folder: Path, series: str | None, keep_bad: bool = False) -> tuple[list[Series], list[str]]:
    """The pictures, volumes and DICOM series at any depth, in sorted order, and notes on what was skipped.

    With `keep_bad`, a DICOM file with a damaged header is not refused now. It fails by itself when it is decoded.
    """
    files = [file for file in files_under(folder) if "__MACOSX" not in file.parts]
    scans = [file for file in files if is_scan(file)]
    dicoms = {file for file in scans if not file.name.lower().endswith(NOT_DICOM_SUFFIXES) and is_dicom(file)}
    export, damaged = _indexed(sorted(dicoms), keep_bad)
    wanted = chosen_series(export.series, series, f'"{folder}"') if export.series else []
    # Beside its DICOM files, a patient's CD holds previews for a browser and the pictures of its viewer.
    discs = {file.parent for file in files if file.name.upper().startswith("DICOMDIR")}
    others = [file for file in scans if file not in dicoms]
    plain = [file for file in others if discs.isdisjoint(file.parents)]
    samples = _with_damaged(wanted, damaged) + list(map(plain_sample, plain))
    skipped = export.skipped | {
        "series that do not fit series=": len(export.series) - len(wanted),
        "previews and logos on a patient's CD": len(others) - len(plain),
        "files that are not pictures": len(files) - len(scans),
    }
    if not samples:
        sheets = [file.name for file in files if is_sheet(file) and file.parent == folder]
        remedy = f"Name a sheet in it: {listed(sheets)}." if sheets else "Check the folder."
        raise InputError(" ".join([f'"{folder}" holds no pictures.', *skipped_note(skipped), remedy]))
    return sorted(samples, key=lambda sample: sample.files[0]), skipped_note(skipped)


def _indexed(dicoms: list[Path], keep_bad: bool) -> tuple[Export, list[Path]]:
    """The samples among the files, and with `keep_bad` the files whose headers cannot be read."""
    try:
        return index_files(dicoms, loose=True), []
    except InputError:
        if not keep_bad:
            raise
    damaged = faults_of(read_header, dicoms)
    return index_files((file for file in dicoms if file not in damaged), loose=True), list(damaged)


def _with_damaged(samples: list[Series], damaged: list[Path]) -> list[Series]:
    """A damaged file may be a slice of any series beside it, so those fail with it. Otherwise it is a sample."""
    found, taken = [], set()
    for sample in samples:
        beside = [file for file in damaged if len(sample.files) > 1 and file.parent == sample.files[0].parent]
        files = (*sample.files, *beside)
        found.append(replace(sample, files=files, location=files) if beside else sample)
        taken.update(beside)
    return found + [plain_sample(file) for file in damaged if file not in taken]


def plain_sample(file: Path) -> Series:
    return Series((file,), file)


def draft_of(samples: list[Series], name: str, notes: list[str], folder: Path | None = None) -> Draft:
    headers = header_columns(samples, pd.RangeIndex(len(samples)))
    found = {role: headers.pop(role) for role in ("path", "patient", "site")}
    source = Files(sample.location for sample in samples)
    return Draft(source, headers.dropna(axis="columns", how="all"), name, {}, found, notes, folder)


def read_folder(folder: Path, options: Options) -> Draft:
    """A picture's class is the folder under `folder` that it lies in, at any depth. Those in none are unlabelled."""
    samples, notes = samples_under(folder, options.series)
    draft = draft_of(samples, f'"{folder}"', notes, folder)
    labels, splits = classes_of([sample.files[0] for sample in samples], folder)
    draft.table = draft.table.join(splits)
    if _are_no_classes(folder, labels, samples):
        notes.append("The folders are not classes. To label the files, read a sheet, with files= for a PACS export.")
        labels = [""] * len(labels)
    if draft.found["patient"].notna().any() and options.patient is None:
        notes.append("Taken from the DICOM headers: patient and site.")
    draft.found |= text_columns({"label": labels}, draft.table.index)
    draft.found["input"] = pd.Series([str(name_of(sample.location).resolve()) for sample in samples], dtype="str")
    return draft


def classes_of(files: list[Path], folder: Path) -> tuple[list[str], pd.DataFrame]:
    """Each file's class, empty for none; and a table that has their `split` if such folders stand above the classes."""
    places, table = [file.parent.relative_to(folder).parts for file in files], pd.DataFrame(index=range(len(files)))
    if all(place and place[0].casefold() in _SPLITS for place in places):
        table["split"] = [place[0] for place in places]
        places = [place[1:] for place in places]
    return [place[0] if place else "" for place in places], table


def _are_no_classes(folder: Path, labels: list[str], samples: list[Series]) -> bool:
    names = {label.casefold() for label in labels if label}
    beside = list(folder.iterdir())
    if names and names <= _CONTAINERS and (sheets := [file.name for file in beside if is_sheet(file)]):
        raise InputError(f'"{folder}" has no folder for each class. Name the sheet in it: {listed(sorted(sheets))}.')
    named_by_id = Counter(
        label in (sample.patient_id, sample.accession, sample.study_uid, sample.series_uid)
        for label, sample in zip(labels, samples, strict=True)
        if label
    )
    is_export = named_by_id[True] > named_by_id[False] or any(file.name.upper() == "DICOMDIR" for file in beside)
    return bool(names) and (is_export or names <= _CONTAINERS)
