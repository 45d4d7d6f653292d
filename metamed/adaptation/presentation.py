"""A predictor's answers as a table or as records, the same for the command line and the server."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from metamed.adaptation.predictors import (
    ClassPredictor,
    FindingPredictor,
    MaskPredictor,
    NumberPredictor,
    Predictor,
    ProbabilityPredictor,
)
from metamed.analysis.decisions import patients_of
from metamed.analysis.ranking import ranking_columns
from metamed.analysis.segmentation.outlines import as_frames
from metamed.core.mask_files import write_mask
from metamed.core.output import PathLike, private_folder
from metamed.scorers.options import refuse_options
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
    sensitivity: Mapping[str, float] | None = None
    threshold: Mapping[str, float] | None = None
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
    rows, count = [], len(predictor.classes)
    for row in _rows(predictor, cohort, columns):
        if "possible" in row:
            row["possible"] = _cell(row["possible"], count)
        if "probabilities" in row and (count <= _MOST_SHOWN or "possible" not in row):
            row |= {f"p({name})": each for name, each in zip(predictor.classes, row["probabilities"], strict=True)}
        row |= ranking_columns(row.get("ranking", ()))
        rows.append({key: each for key, each in row.items() if key not in ("probabilities", "ranking", "mask")})
    return _without_idle_reasons(pd.DataFrame(rows))


def records(predictor: Predictor, cohort: Cohort, columns: Columns) -> list[Row]:
    """The rows of `table`, with "possible" as a list, the likeliest classes' "probabilities", and any "mask"."""
    rows = []
    for row in _rows(predictor, cohort, columns):
        if (found := row.get("probabilities")) is not None:
            best = np.argsort(-found, kind="stable")[:_MOST_SHOWN].tolist()
            row["probabilities"] = [{"label": predictor.classes[at], "probability": found[at].item()} for at in best]
        rows.append(row)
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


def _without_idle_reasons(frame: pd.DataFrame) -> pd.DataFrame:
    """A reason that no line of any ranking gives has no columns."""
    for reason in ("terms", "against", "look for"):
        cells = frame.filter(regex=rf"^rank \d+ {reason}$")
        frame = frame if (cells.fillna("") != "").any(axis=None) else frame.drop(columns=cells.columns)
    return frame


def _cell(possible: Sequence[str], classes: int) -> str:
    if len(possible) == classes > _MOST_SHOWN:
        return "(any class)"
    return "|".join(possible) if len(possible) <= _MOST_POSSIBLE else f"({len(possible):,} classes)"


@singledispatch
def _rows(predictor: Predictor, cohort: Cohort, columns: Columns) -> Iterator[Row]:
    """The answers, made a part at a time. A patient is unusual if at least half of their inputs are."""
    refuse_options(predictor.label_type, dicom_seg=columns.dicom_seg)
    top = columns.top or (None if columns.among is None and columns.genes is None else 10)
    if top and columns.per_patient:
        raise InputError("A ranking is of single inputs. Leave out per_patient.")
    for part in predictor.in_parts(cohort, columns.per_patient):
        inputs = np.bincount(part.rows)
        unusual = np.bincount(part.rows, predictor.unusual(part.cohort)) >= inputs / 2
        found = _answers(predictor, part.scores, unusual.tolist(), columns)
        if columns.per_patient:
            found = {"patient": patients_of(part.cohort)[1], "inputs": inputs.tolist()} | found
        if top:
            found["ranking"] = predictor.rankings(part.cohort, part.scores, top, columns.among, columns.genes)
        rows = [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]
        flagged = np.flatnonzero(unusual[part.rows])
        doubts = predictor.scorer.encoder.doubts(part.cohort.take(flagged)) if len(flagged) else []
        for row, doubt in zip(part.rows[flagged], doubts, strict=True):
            rows[row] |= {"doubt": doubt} if doubt else {}
        yield from rows


@singledispatch
def _answers(predictor: Predictor, scores: Tensor, unusual: list[bool], columns: Columns) -> dict[str, Any]:
    """The columns that depend on the type of label."""
    raise NotImplementedError


@_answers.register
def _(predictor: NumberPredictor, scores: Tensor, unusual: list[bool], columns: Columns) -> dict[str, Any]:
    _refuse_decisions(predictor, columns)
    low, high = predictor.intervals(scores, columns.wanted_coverage).T.tolist()
    return {"prediction": scores[:, 0].tolist(), "low": low, "high": high, "unusual": unusual}


@_answers.register
def _(predictor: ClassPredictor, scores: Tensor, unusual: list[bool], columns: Columns) -> dict[str, Any]:
    thresholds = predictor.thresholds(columns.sensitivity, columns.threshold, columns.per_patient)
    answers, probabilities = predictor.answers(scores, thresholds), predictor.probabilities(scores)
    own = (probabilities * predictor.decided(probabilities, thresholds)).sum(dim=1)
    found = {"prediction": answers, "probability": own.round(decimals=4).tolist(), "unusual": unusual}
    found["possible"] = predictor.sets(scores, columns.wanted_coverage, thresholds)
    if predictor.prevalence:
        found["assumed prevalence"] = [name and round(predictor.prevalence[name], 4) for name in answers]
    return found | {"probabilities": probabilities.numpy().round(4)}


@_answers.register
def _(predictor: FindingPredictor, scores: Tensor, unusual: list[bool], columns: Columns) -> dict[str, Any]:
    refuse_options(predictor.label_type, coverage=columns.coverage)
    thresholds = predictor.thresholds(columns.sensitivity, columns.threshold, columns.per_patient)
    labels = [None if each is None else label_of(each) for each in predictor.answers(scores, thresholds)]
    return {"prediction": labels, "unusual": unusual, "probabilities": predictor.probabilities(scores).numpy().round(4)}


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
        values, unit, size = as_frames(mask), "pixels", 1
        suffix = "png" if len(values) == 1 else "tif"
        if isinstance(mask, Volume):
            suffix, unit, size = "nii.gz", "millilitres", abs(np.linalg.det(mask.affine)) / 1000
        file = private_folder(columns.folder) / f"{stem}-predicted.{'dcm' if columns.dicom_seg else suffix}"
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
