"""A predictor's answers as a table, and its summary as text."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.reading.inputs import read_inputs

_FEWEST_FOR_DRIFT = 10
_OF_LABELLED = ("label", "label_type", "features", "categories", "mask", "raters", "time")


def for_inputs(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that apply to unlabelled inputs, whose features the predictor names."""
    return {name: value for name, value in reading.items() if name not in _OF_LABELLED}


def read_like(examples: Cohort, learner: Learner | str, source: str, reading: dict[str, Any]) -> Cohort:
    """Unlabelled inputs, in the columns and types of a trained learner or else of the examples."""
    schema = learner.encoder.schema_for(examples) if isinstance(learner, Learner) else examples.schema
    return read_inputs(source, schema, **for_inputs(reading))


def table(
    predictor: Predictor,
    cohort: Cohort,
    coverage: float,
    folder: Path,
    top: int | None,
    support: Cohort | None,
    least: dict[str, float],
    per_patient: bool,
) -> pd.DataFrame:
    """A row for each input, which is scored once. Answers that fit no cell, such as masks, go into `folder`."""
    asked = presentation.Columns(coverage, threshold=least or None, per_patient=per_patient, top=top, folder=folder)
    answers, columns = presentation.table(predictor, cohort, asked), dict[str, Any]()
    if per_patient:
        return answers
    if support is not None:
        near = predictor.nearest(cohort, support)
        shown = _names(support).astype(str).iloc[near.row].to_numpy() + " (" + near.label.fillna("unlabelled") + ")"
        columns["nearest examples"] = shown.groupby(near.input).agg("|".join)
    return pd.concat([pd.DataFrame(cohort.identifiers()), answers, pd.DataFrame(columns)], axis="columns")


def cautions(predictor: Predictor, cohort: Cohort, table: pd.DataFrame, least: dict[str, float]) -> list[str]:
    """What the reader of a table of predictions should know."""
    lines = [f'"{name}" is the answer from a probability of {value:.4g}.' for name, value in least.items()]
    if flagged := sum(table.get("unusual", ())):
        lines.append(f"Unlike the examples and the training data, so not to be trusted: {counted(flagged, 'row')}.")
    if len(cohort) >= _FEWEST_FOR_DRIFT:
        with suppress(InputError):  # Not every predictor has examples enough for the test.
            lines += [str(found)] if (found := predictor.drift(cohort)).shifted else []
    return lines


def instances(predictor: Predictor, cohort: Cohort) -> pd.DataFrame:
    """A row for each instance of each bag, numbered in the order given."""
    scores, columns = predictor.instance_scores(cohort), [f"score({name})" for name in predictor.classes]
    frames = [pd.DataFrame(each).set_axis(columns, axis="columns") for each in scores]
    frames = [each.reset_index(drop=not any(each.index.names)).set_axis(range(1, len(each) + 1)) for each in frames]
    return pd.concat(frames, keys=list(_names(cohort)), names=["input", "instance"]).round(4).reset_index()


def summary(predictor: Predictor, given: Cohort) -> str:
    """What a predictor made of its examples. The last ones were `given`, and are named if they look mislabelled."""
    places = np.flatnonzero(given.column("label").notna())
    if not hasattr(predictor, "review") or not len(places):
        outputs = f" It answers with {listed(predictor.classes)}." * (len(predictor.classes) > 1)
        return f"Adapted to {counted(len(places), 'example')}.{outputs}"
    review, earlier = predictor.review(), sum(predictor.shots.values()) - len(places)
    lines = [str(review), presentation.assumption(predictor)]
    names, patients = _names(given), given.known("patient")
    for row in review.doubtful[review.doubtful.row >= earlier].itertuples():
        name = names[place := places[row.row - earlier]]
        if "path" not in given.table:
            name = f"{given.schema.noun} {name}" + f" (patient {patients[place]})" * pd.notna(patients[place])
        lines.append(f'Check the label of {name}: it is "{row.label}", and looks like "{row.looks_like}".')
    return "\n".join(lines)


def _names(cohort: Cohort) -> pd.Series:
    return cohort.identifiers()["input"]
