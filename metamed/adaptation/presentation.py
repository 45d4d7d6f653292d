"""A predictor's answers as a table or as records, the same for the command line and the server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation.predictors import (
    ClassPredictor,
    FindingPredictor,
    MaskPredictor,
    NumberPredictor,
    Predictor,
    ProbabilityPredictor,
)
from metamed.adaptation.predictors.scoring import Scored
from metamed.analysis.decisions import patients_of
from metamed.analysis.ranking import ranked, ranking_columns
from metamed.analysis.segmentation.outlines import as_frames
from metamed.core.mask_files import write_mask
from metamed.core.output import PathLike, private_folder
from metamed.scorers.options import ByClass, refuse_options
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.options import Names
from tasksets.labels.findings import label_of
from tasksets.scans.geometry import Volume

_MOST_SHOWN = 20  # Of the classes' probabilities.
_MOST_POSSIBLE = 100  # A longer set is counted, as no cell could show it.
Row = dict[str, Any]


@dataclass(frozen=True)
class Columns:
    """What a table of predictions is to show. Most fields are keywords of `predict`, `predict_set` and `rank`.

    Attributes:
        folder: Where masks are written.
        names: What each input's mask is named after, if not the input.
        dicom_seg: Write the masks of DICOM series as DICOM SEG.
    """

    coverage: float | None = None
    sensitivity: ByClass | None = None
    threshold: ByClass | None = None
    per_patient: bool = False
    top: int | None = None
    among: Names | None = None
    genes: PathLike | None = None
    folder: Path | None = None
    names: Sequence[str] | None = None
    dicom_seg: bool = False

    @property
    def wanted_coverage(self) -> float:
        return 0.9 if self.coverage is None else self.coverage


def table(predictor: Predictor, cohort: Cohort, columns: Columns) -> pd.DataFrame:
    """A row for each input, or for each patient, with the answer in the column "prediction".

    Where the encoder can say why an input is unusual, there is a column "doubt".
    """
    rows = []
    count = len(predictor.classes)
    for row in _rows(predictor, cohort, columns):
        if "possible" in row:
            row["possible"] = _cell(row["possible"], count)
        if "probabilities" in row and (count <= _MOST_SHOWN or "possible" not in row):
            row |= {f"p({name})": each for name, each in zip(predictor.classes, row["probabilities"], strict=True)}
        row |= ranking_columns(row.get("ranking", ()))
        rows.append({key: each for key, each in row.items() if key not in ("probabilities", "ranking", "mask")})
    frame = pd.DataFrame(rows)
    for reason in "terms", "against", "look for":  # One that no line of any ranking gives has no columns.
        cells = frame.filter(regex=rf"^rank \d+ {reason}$")
        if (cells.fillna("") == "").all(axis=None):
            frame = frame.drop(columns=cells.columns)
    return frame


def records(predictor: Predictor, cohort: Cohort, columns: Columns) -> list[Row]:
    """The rows of `table`, with "possible" as a list, the likeliest classes' "probabilities", and any "mask"."""
    rows = list(_rows(predictor, cohort, columns))
    for row in rows:
        if (found := row.get("probabilities")) is not None:
            best = np.argsort(-found, kind="stable")[:_MOST_SHOWN]
            row["probabilities"] = [{"label": predictor.classes[at], "probability": found[at].item()} for at in best]
    return rows


def assumption(predictor: Predictor) -> str:
    """What the predictor's probabilities assume, in a sentence. It is empty if they assume nothing."""
    if not isinstance(predictor, ProbabilityPredictor) or not predictor.prevalence:
        return ""
    if predictor.options.prevalence or predictor.options.validation_patients:
        shown = [f"{name} {each:.1%}" for name, each in predictor.prevalence.items()]
        return f"Probabilities assume {', '.join(shown[:_MOST_SHOWN])}{', ...' * (len(shown) > _MOST_SHOWN)}."
    if isinstance(predictor, FindingPredictor):
        return "Probabilities assume that each finding is as often there as not."
    return "Probabilities assume that all classes are equally common."


def _cell(possible: Sequence[str], classes: int) -> str:
    if len(possible) == classes > _MOST_SHOWN:
        return "(any class)"
    return "|".join(possible) if len(possible) <= _MOST_POSSIBLE else f"({len(possible):,} classes)"


@singledispatch
def _rows(predictor: Predictor, cohort: Cohort, columns: Columns) -> Iterator[Row]:
    """The answers, made a part at a time. A patient is unusual if at least half of their inputs are."""
    refuse_options(predictor.label_type, dicom_seg=columns.dicom_seg)
    for part in predictor.in_parts(cohort, columns.per_patient):
        inputs = np.bincount(part.rows)
        unusual = np.bincount(part.rows, predictor.unusual(part.cohort)) >= inputs / 2
        found = _answers(predictor, part, unusual.tolist(), columns)
        if columns.per_patient:
            found = {"patient": patients_of(part.cohort)[1], "inputs": inputs.tolist()} | found
        rows = [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]
        flagged = unusual[part.rows]
        doubts = predictor.scorer.encoder.doubts(part.cohort.take(flagged)) if flagged.any() else []
        for row, doubt in zip(part.rows[flagged], doubts, strict=True):
            if doubt:
                rows[row]["doubt"] = doubt
        yield from rows


@singledispatch
def _answers(predictor: Predictor, part: Scored, unusual: list[bool], columns: Columns) -> Row:
    """The columns that depend on the type of label. With `among` or `genes`, they are all of those classes alone."""
    thresholds = predictor.thresholds(columns.sensitivity, columns.threshold, columns.per_patient)
    top = columns.top or (None if columns.among is None and columns.genes is None else 10)
    if top and columns.per_patient:
        raise InputError("A ranking is of single inputs. Leave out per_patient.")
    allowed = predictor.allowed(part.cohort, columns.among, columns.genes)
    answers = predictor.answers(part.scores, thresholds, allowed)
    probabilities = predictor.probabilities(part.scores, allowed)
    if isinstance(predictor, ClassPredictor):
        own = (probabilities * predictor.decided(probabilities, thresholds)).sum(dim=1)
        found: Row = {"prediction": answers, "probability": own.round(decimals=4).tolist(), "unusual": unusual}
        found["possible"] = predictor.sets(part.scores, columns.wanted_coverage, thresholds, allowed)
        if predictor.prevalence:
            found["assumed prevalence"] = [name and round(predictor.prevalence[name], 4) for name in answers]
    else:
        refuse_options(predictor.label_type, coverage=columns.coverage)
        found = {"prediction": [None if each is None else label_of(each) for each in answers], "unusual": unusual}
    found["probabilities"] = probabilities.numpy().round(4)
    if top:
        found["ranking"] = ranked(predictor.scorer, part.cohort, probabilities, allowed, top)
    return found


@_answers.register
def _(predictor: NumberPredictor, part: Scored, unusual: list[bool], columns: Columns) -> Row:
    _refuse_decisions(predictor, columns)
    low, high = predictor.intervals(part.scores, columns.wanted_coverage).T.tolist()
    return {"prediction": part.scores[:, 0].tolist(), "low": low, "high": high, "unusual": unusual}


@_rows.register
def _(predictor: MaskPredictor, cohort: Cohort, columns: Columns) -> Iterator[Row]:
    """Writes a mask for each input, and gives the size of each organ that is found."""
    _refuse_decisions(predictor, columns)
    refuse_options(predictor.label_type, per_patient=columns.per_patient, coverage=columns.coverage)
    if columns.folder is None:
        raise InputError("Masks are written as files. Name a folder for them.")
    stems = _free_stems(cohort.identifiers()["input"] if columns.names is None else columns.names, columns.folder)
    organs = predictor.organs
    for stem, (mask, missing) in zip(stems, predictor.outlines(cohort), strict=True):
        values = as_frames(mask)
        suffix = "png" if len(values) == 1 else "tif"
        unit = "pixels"
        size = 1
        if isinstance(mask, Volume):
            suffix = "dcm" if columns.dicom_seg and mask.stored and mask.stored.dicom_files else "nii.gz"
            unit = "millilitres"
            size = abs(np.linalg.det(mask.affine)) / 1000
        file = private_folder(columns.folder) / f"{stem}-predicted.{suffix}"
        write_mask(mask, file, organs)
        row: Row = {"prediction": str(file), "mask": mask}
        for number, name in organs.items():
            row[f"{unit} of {name}"] = None if number in missing else (size * (values == number).sum()).round(2).item()
        row["unusual"] = bool(missing)
        if missing:
            row["doubt"] = f"Nothing in it looks like the organ {listed(organs[each] for each in missing)}."
        yield row


def _refuse_decisions(predictor: Predictor, columns: Columns) -> None:
    refuse_options(predictor.label_type, sensitivity=columns.sensitivity, threshold=columns.threshold)
    refuse_options(predictor.label_type, top=columns.top, among=columns.among, genes=columns.genes)


def _free_stems(names: Sequence[str], folder: Path) -> list[str]:
    """What each input's mask is named after. One that is there already may be an expert's, so it is never replaced."""
    stems = [Path(str(name).removesuffix(".gz")).stem for name in names]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, start=1)]
    there = {file.name.partition("-predicted.")[0] for file in folder.glob("*-predicted.*")}
    if taken := sorted(there & set(stems)):
        raise InputError(f"{folder} has masks of {listed(taken, 3)} already. Move them, or choose another folder.")
    return stems
