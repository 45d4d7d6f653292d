"""Folders of pictures, with a folder for each class or with none."""

from operator import attrgetter
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.formats import NOT_DICOM_SUFFIXES, files_under, is_dicom, is_scan
from tasksets.common.options import Options
from tasksets.inputs.base import Draft
from tasksets.inputs.files.exports import KEYS, UNFIT, chosen_series, draft_of, skipped_note
from tasksets.inputs.schema import text_columns
from tasksets.scans.pacs import Sample, index_files
from tasksets.sheets.sheet import is_sheet

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_CONTAINERS = {"images", "imgs", "img", "pictures", "photos", "scans", "volumes", "masks", "dicom", "data", "files"}


def samples_under(folder: Path, series: str | None, keep_bad: bool = False) -> tuple[list[Sample], list[str]]:
    """The pictures, volumes and DICOM series at any depth, in sorted order, and notes on what was skipped.

    With `keep_bad`, a DICOM file with a damaged header is not refused now. It fails when it is decoded.
    """
    files = [file for file in files_under(folder) if "__MACOSX" not in file.parts]
    scans = set(filter(is_scan, files))
    dicoms = {file for file in scans if not file.name.lower().endswith(NOT_DICOM_SUFFIXES) and is_dicom(file)}
    export = index_files(sorted(dicoms), loose=True, keep_bad=keep_bad)
    wanted = chosen_series(export.samples, series, folder)
    # Beside its DICOM files, a patient's CD holds previews for a browser and the pictures of its viewer.
    discs = {file.parent for file in files if file.name.upper().startswith("DICOMDIR")}
    plain = [file for file in scans - dicoms if discs.isdisjoint(file.parents)]
    notes = skipped_note(
        {
            **export.skipped,
            UNFIT: len(export.samples) - len(wanted),
            "previews and logos on a patient's CD": len(scans - dicoms) - len(plain),
            "files that are not pictures": len(files) - len(scans),
        }
    )
    if not (samples := [*wanted, *map(Sample.of_file, export.damaged + plain)]):
        sheets = [file.name for file in files if is_sheet(file) and file.parent == folder]
        remedy = f"Name a sheet in it: {listed(sheets)}." if sheets else "Check the folder."
        raise InputError(" ".join([f'"{folder}" holds no pictures.', *notes, remedy]))
    return sorted(samples, key=attrgetter("first")), notes


def read_folder(folder: Path, options: Options) -> Draft:
    """A picture's class is the folder under `folder` that it lies in, at any depth. Those in none are unlabelled."""
    samples, notes = samples_under(folder, options.series)
    labels, splits = classes_of([sample.first for sample in samples], folder)
    draft = draft_of(samples, splits, f'"{folder}"', notes=notes, folder=folder)
    if _are_no_classes(folder, labels, samples):
        notes.append("The folders are not classes. To label the files, read a sheet, with files= for a PACS export.")
        labels = [""] * len(labels)
    if draft.found["patient"].notna().any() and options.patient is None:
        notes.append("Taken from the DICOM headers: patient and site.")
    draft.found |= text_columns({"label": labels}, splits.index)
    return draft


def classes_of(files: list[Path], folder: Path) -> tuple[list[str], pd.DataFrame]:
    """Each file's class, empty for none; and a table that has their `split` if such folders stand above the classes."""
    places, table = [file.parent.relative_to(folder).parts for file in files], pd.DataFrame(index=range(len(files)))
    if all(place and place[0].casefold() in _SPLITS for place in places):
        table["split"] = [place[0] for place in places]
        places = [place[1:] for place in places]
    return [place[0] if place else "" for place in places], table


def _are_no_classes(folder: Path, labels: list[str], samples: list[Sample]) -> bool:
    """Whether the folders are a PACS export's, or are called "images" and the like."""
    if not (names := {label.casefold() for label in labels if label}):
        return False
    beside = sorted(folder.iterdir())
    if names <= _CONTAINERS:
        if sheets := [file.name for file in beside if is_sheet(file)]:
            raise InputError(f'"{folder}" has no folder for each class. Name the sheet in it: {listed(sheets)}.')
        return True
    is_id = [label in map(sample.tags.get, KEYS) for label, sample in zip(labels, samples, strict=True) if label]
    return 2 * sum(is_id) > len(is_id) or any(file.name.upper() == "DICOMDIR" for file in beside)
