"""Options that several commands share, and the parsing of their values."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tasksets.common.errors import InputError

Reading = dict[str, Any]  # Keywords of `Cohort.read`.
Data = Annotated[str, Argument(help="A sheet, a folder of class folders, an .npz file or a catalog name.")]
PredictorFile = Annotated[Path, Argument(help="A predictor's file.")]
Inputs = Annotated[list[str], Argument(help="Files, folders, a PACS export or a sheet.")]
NewPredictor = Annotated[Path, Option(help="The new predictor's file.")]
NewSheet = Annotated[Path, Option(help="The sheet to write, .xlsx or .csv. It must not exist yet.")]
Novel = Annotated[list[str] | None, Option(help="Classes to keep out of training: a,b. May be repeated.")]
HeldOut = Annotated[
    float | None, Option(metavar="SHARE", help="Keep this share of the patients out of training, in place of --novel.")
]
LearnerName = Annotated[
    str | None, Option(help="A method's name, or a learner's file. Default: ridge, or for terms differential.")
]
EncoderName = Annotated[str | None, Option(help="A name such as conv4, a timm name, or a file from pretrain.")]
Weights = Annotated[Path | None, Option(help="A .safetensors file of the timm model's weights, instead of a download.")]
Trainable = Annotated[bool, Option("--trainable", help="Train the timm model too.")]
Window = Annotated[str | None, Option(help="The CT window, such as lung.")]
Augment = Annotated[str | None, Option(help="dermoscopy, microscopy, fundus, radiograph or drawing.")]
Ways = Annotated[int | None, Option(help="Classes an episode.")]
Steps = Annotated[int | None, Option(help="Training steps. Default: what suits the encoder.")]
Seed = Annotated[int, Option(min=0, help="All randomness derives from it.")]
Device = Annotated[str | None, Option(help="cpu or cuda. Default: cuda where present.")]
Plugins = Annotated[list[Path] | None, Option(help="A Python file of your own learners, encoders or inputs.")]
Rename = Annotated[list[str] | None, Option(help="YOURS=THE MODEL'S, for a class with another name.")]
NewClasses = Annotated[list[str] | None, Option(help="A label that only looks like a misspelling.")]
Shares = Annotated[list[str] | None, Option(help="CLASS=SHARE, such as df=0.02. May be repeated.")]
Sensitivity = Annotated[
    list[str] | None, Option(metavar="CLASS=SHARE", help="Find this share of a class's cases, such as mel=0.9.")
]
Threshold = Annotated[
    list[str] | None, Option(metavar="CLASS=P", help="A predictor answers with the class from this probability.")
]
Genes = Annotated[
    Path | None, Option(metavar="FILE", help="HPO's genes_to_disease.txt, by which genes narrow a ranking.")
]

READING = {
    "kind": "The kind of input, where the columns leave it open: picture, table, signal, text, slide and so on.",
    "label": "The column of labels.",
    "label_type": "class, number, multilabel or mask.",
    "patient": "The column of patients, a pattern in the file names, or each-row.",
    "site": "The column of sites, or a pattern.",
    "group": "The column of a wider unit to keep on one side, such as a family; or a pattern.",
    "features": "A table's input columns, or those to use beside pictures: a,b.",
    "ignore": "Columns to leave out: a,b.",
    "categories": "Columns whose numbers are codes: a,b.",
    "path": "The column of files.",
    "mask": "The column of masks.",
    "bag": "The column whose rows form one sample, or a pattern.",
    "question": "The column of questions about the pictures.",
    "text": "The column of notes.",
    "leads": "The recordings' leads to use: a,b.",
    "magnification": "At which slides are cut into tiles, or scanned. Default: 20.",
    "tiles": "The most tiles to take of a slide. Default: all of its tissue.",
    "time": "For numbers, the column that orders a patient's records, or none.",
    "raters": "Columns of several raters' labels, to be combined: a,b.",
    "terms": "The column of ontology terms.",
    "ontology": "The terms' OBO file.",
    "files": "The folder of the sheet's files, or a PACS export to join it to.",
    "series": "Which DICOM series to take where there are several.",
    "encoding": "That of a sheet which is not UTF-8.",
    "sheet": "The worksheet of an Excel workbook.",
    "decimal": "point or comma, where 1.234 is in doubt.",
    "dates": "day-first or month-first, where 01/02/2024 is in doubt.",
}
LISTS = ("features", "ignore", "categories", "raters", "leads")


def refuse(cause: str, remedy: str = "Leave it out", /, **given: object) -> None:
    """Refuse the first of these options that was given, since it would do nothing."""
    for name, value in given.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')} {cause}. {remedy}.")


def split_commas(values: list[str] | None, whole: Sequence[str] = ()) -> list[str]:
    """Each value split at its commas, unless it is `whole`: many disease names hold one."""
    parts = (part for value in values or [] for part in ([value] if value in whole else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def pairs(convert: Callable[[str], Any], /, **given: list[str] | None) -> dict[str, Any]:
    """Keywords for a verb, from the options that were given as CLASS=VALUE.

    >>> pairs(float, threshold=["flu=0.2"], prevalence=None)
    {'threshold': {'flu': 0.2}}
    """
    keywords: dict[str, Any] = {}
    for option, values in given.items():
        for each in values or []:
            try:
                name, value = map(str.strip, each.rsplit("=", 1))
                keywords.setdefault(option, {})[name] = convert(value)
            except ValueError as error:
                raise InputError(f"--{option} takes CLASS=VALUE, once for each class. It got {each}.") from error
    return keywords
