"""HAM10000, from the publisher's files in a folder: its licence must be accepted there."""

from dataclasses import replace

from tasksets.catalog.entry import Entry, hold_out, own_folder
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.inputs.schema import claimed
from tasksets.sheets.sheet import read_sheet

_CONTENTS = "HAM10000_metadata and the unpacked HAM10000_images folders, from doi:10.7910/DVN/DBW86T"


def _read(options: Options) -> Cohort:
    folder = own_folder("ham10000", options, _CONTENTS)
    if (file := min(folder.glob("HAM10000_metadata*"), default=None)) is None:
        raise InputError(f'"{folder}" has no HAM10000_metadata. It needs {_CONTENTS}.')
    sheet = read_sheet(file, options)
    # Some copies hold every picture twice, in folders that differ in case.
    pictures = {picture.stem: str(picture) for picture in sorted(folder.rglob("ISIC_*.jpg"), reverse=True)}
    if "image_id" in sheet.cells:
        sheet.cells["path"] = [pictures.get(name, name) for name in sheet.text("image_id")]
    if "dataset" in sheet.cells:
        sheet.cells = sheet.cells.rename(columns={"dataset": "site"})
    sheet.notes.append(
        "HAM10000 gives no patient ids. Each lesion stands in for one, though a patient may have several."
    )
    options = replace(options, label=options.label or "dx", patient=options.patient or "lesion_id")
    return Cohort.from_draft(claimed(sheet, options), options)


ENTRY = Entry(
    "ham10000",
    "dermoscopy of pigmented lesions; 7 classes",
    "CC BY-NC 4.0",
    "Tschandl, Rosendahl and Kittler, The HAM10000 dataset, a large collection of multi-source dermatoscopic images "
    "of common pigmented skin lesions, Scientific Data 5:180161 (2018).",
    _read,
    hold_out(("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"), ("akiec", "df", "vasc")),
    downloads=False,
)
