"""A predictor's answers as a table, and its summary as text."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation.inputs import cohort_for
from metamed.adaptation.masks import as_frames, segment
from metamed.adaptation.predictor import Predictor
from metamed.analysis.explanations import ranked
from metamed.core.output import write_mask
from metamed.learners.base import Learner
from metamed.storage.provenance import private_folder
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.inputs.nested.questions import Questions
from tasksets.labels.text import NO_FINDING
from tasksets.reading.nested import read_inputs_like
from tasksets.scans.geometry import Volume

_OF_LABELLED = ("label", "label_type", "features", "categories", "mask", "raters", "time")
_MOST_COLUMNS = 20  # With more classes, only the predicted one's probability is listed.


def for_inputs(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that apply to unlabelled inputs, whose features the predictor names."""
    return {name: value for name, value in reading.items() if name not in _OF_LABELLED}


def read_like(examples: Cohort, learner: Learner | str, source: str, reading: dict[str, Any]) -> Cohort:
    """Unlabelled inputs, in the columns and types of a trained learner or else of the examples."""
    if isinstance(learner, Learner):
        return cohort_for(learner.encoder, examples.kind, source, **for_inputs(reading))
    return read_inputs_like(examples, source, **for_inputs(reading))


def table(
    predictor: Predictor, cohort: Cohort, coverage: float, top: int | None, support: Cohort | None
) -> pd.DataFrame:
    scores, columns = predictor.scores(cohort), _inputs(cohort)
    answers, unusual = predictor.decided(scores), predictor.unusual(cohort)
    if predictor.label_type == "number":
        margin = predictor.margin(coverage)
        columns |= {"prediction": answers, "low": answers - margin, "high": answers + margin, "unusual": unusual}
    elif predictor.label_type == "multilabel":
        columns |= {"prediction": ["|".join(found) or NO_FINDING for found in answers], "unusual": unusual}
    else:
        columns |= {
            "prediction": answers,
            "probability": predictor.chances(scores).amax(dim=1).numpy(),
            "unusual": unusual,
        }
        columns["possible"] = [
            "(any class)" if len(each) == len(predictor.classes) > _MOST_COLUMNS else "|".join(each)
            for each in predictor.possible(scores, coverage)
        ]
        if predictor.prevalence:
            columns["assumed prevalence"] = [predictor.prevalence[name] for name in answers]
    if predictor.label_type == "multilabel" or 1 < len(predictor.classes) <= _MOST_COLUMNS:
        chances = predictor.chances(scores).numpy()
        columns |= {f"p({name})": chances[:, place] for place, name in enumerate(predictor.classes)}
    if top:
        predictor.only_for("--top", "class", "multilabel")
    ranking = ranked(predictor, cohort, predictor.chances(scores), top) if top else []
    for place, lines in enumerate(zip(*ranking, strict=True), start=1):
        columns[f"rank {place}"] = [line.label for line in lines]
        columns[f"rank {place} probability"] = [line.probability for line in lines]
        if cohort.kind == "terms":
            columns[f"rank {place} terms"] = ["|".join(line.terms) for line in lines]
    if support is not None:
        near = predictor.nearest(cohort, support)
        shown = _names(support).astype(str).iloc[near.row].to_numpy() + " (" + near.label.fillna("unlabelled") + ")"
        columns["nearest examples"] = shown.groupby(near.input).agg("|".join)
    frame = pd.DataFrame(columns)
    return frame if predictor.label_type == "number" else frame.round(4)


def outlines(predictor: Predictor, cohort: Cohort, folder: Path) -> pd.DataFrame:
    """Write a mask for each input, and list them with each organ's size."""
    stems = [
        Path(str(name)).name.removesuffix(".gz").removesuffix(Path(str(name).removesuffix(".gz")).suffix)
        for name in _names(cohort)
    ]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, start=1)]
    # A mask that is there already may be an expert's, or may have been corrected by one.
    if taken := sorted({file.name.partition("-predicted.")[0] for file in folder.glob("*-predicted.*")} & set(stems)):
        raise InputError(
            f"{folder} has masks of {listed(taken, 3)} already. Move them, or choose another with --masks."
        )
    rows = []
    for stem, mask in zip(stems, segment(predictor, cohort), strict=True):
        is_volume, values = isinstance(mask, Volume), as_frames(mask)
        file = (
            private_folder(folder)
            / f"{stem}-predicted.{'nii.gz' if is_volume else 'png' if len(values) == 1 else 'tif'}"
        )
        write_mask(mask, file)
        unit, size = (
            ("millilitres", abs(np.linalg.det(mask.affine)) / 1000) if isinstance(mask, Volume) else ("pixels", 1)
        )
        rows.append(
            {"prediction": str(file)}
            | {f"{unit} of {name}": size * (values == int(name)).sum() for name in predictor.classes[1:]}
        )
    return pd.concat([pd.DataFrame(_inputs(cohort)), pd.DataFrame(rows).round(2)], axis="columns")


def instances(predictor: Predictor, cohort: Cohort) -> pd.DataFrame:
    """A row for each instance of each bag, numbered in the order given."""
    scores, columns = predictor.instance_scores(cohort), [f"score({name})" for name in predictor.classes]
    frames = [pd.DataFrame(each, range(1, len(each) + 1), columns) for each in scores]
    return pd.concat(frames, keys=list(_names(cohort)), names=["input", "instance"]).round(4).reset_index()


def summary(predictor: Predictor, examples: Cohort) -> str:
    if predictor.label_type != "class" or not len(examples):
        outputs = f" It answers with {listed(predictor.classes)}." * (predictor.label_type != "number")
        return f"Adapted to {counted(len(examples), 'example')}.{outputs}"
    review, names = predictor.review(), _names(examples)
    lines = [str(review), assumption(predictor)]
    for row in review.doubtful.itertuples():
        name = names[row.row] if "path" in examples.table else f"patient {examples.column('patient')[row.row]}"
        lines.append(f'Check the label of {name}: it is "{row.label}", and looks like "{row.looks_like}".')
    return "\n".join(lines)


def assumption(predictor: Predictor) -> str:
    if predictor.label_type in ("number", "mask") or not predictor.prevalence:
        return ""
    if predictor.choices.prevalence is None and predictor.label_type == "multilabel":
        return "Probabilities assume that each finding is as often there as not."
    if predictor.choices.prevalence is None:
        return "Probabilities assume that all classes are equally common."
    return (
        "Probabilities assume " + ", ".join(f"{name} {share:.1%}" for name, share in predictor.prevalence.items()) + "."
    )


def _inputs(cohort: Cohort) -> dict[str, Any]:
    columns: dict[str, Any] = {"input": _names(cohort)}
    if isinstance(cohort.source, Questions):
        columns["question"] = [cohort.source.questions[row] for row in cohort.rows]
    return columns | ({"patient": cohort.column("patient")} if cohort.reading.patients_known else {})


def _names(cohort: Cohort) -> pd.Series:
    """Each input's path, its bag's name, or its number among the rows."""
    if cohort.kind == "bag":
        return cohort.column("bag")
    return cohort.table.get("path", pd.Series(np.arange(1, len(cohort) + 1)))
