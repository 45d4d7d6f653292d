"""A predictor's answers as a table, and its summary as text."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from metamed.adaptation import presentation
from metamed.adaptation.predictor import Predictor
from metamed.adaptation.predictors import ClassPredictor, MaskPredictor
from metamed.cli.options import Reading
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import faults_of
from tasksets.common.formats import files_under
from tasksets.reading.inputs import OF_LABELLED, read_inputs

_FEWEST_FOR_DRIFT = 10
_READ_AT_ONCE = (".json",)  # Phenopackets. Other files fail only when they are scored.


def for_inputs(reading: Reading) -> Reading:
    """Of options that serve labelled examples too, those that apply to unlabelled inputs."""
    return {name: value for name, value in reading.items() if name not in OF_LABELLED}


def read_like(examples: Cohort, learner: Learner | str | None, source: str, reading: Reading) -> Cohort:
    """Unlabelled inputs, in the columns and types of a trained learner or else of the examples."""
    schema = learner.encoder.schema_for(examples) if isinstance(learner, Learner) else examples.schema
    return read_inputs(source, schema, **for_inputs(reading))


def read_batch(predictor: Predictor, inputs: list[str], reading: Reading) -> tuple[Cohort, dict[Path, str]]:
    """The inputs, and by file the error of each phenopacket that had to be left out."""
    try:
        return predictor.read(inputs, **reading), {}
    except InputError:
        files = []
        for path in map(Path, inputs):
            if path.is_dir():
                files += [file for file in files_under(path) if file.suffix.lower() in _READ_AT_ONCE]
            elif path.suffix.lower() in _READ_AT_ONCE:
                files.append(path)
            else:
                raise
        errors = faults_of(lambda file: predictor.read([file], **reading), files)
        if len(errors) in (0, len(files)):
            raise
        return predictor.read([file for file in files if file not in errors], **reading), errors


def table(
    predictor: Predictor, cohort: Cohort, columns: presentation.Columns, support: Cohort | None
) -> tuple[pd.DataFrame, Cohort]:
    """A row for each input, and the inputs that were answered. A bad file's row has its `error`."""
    if isinstance(predictor, MaskPredictor):  # Masks are written as they are made, so a batch is not tried twice.
        errors = faults_of(lambda row: cohort.source.load(cohort.rows[row]), range(len(cohort)))
    else:
        try:
            return _answers(predictor, cohort, columns, support), cohort
        except InputError:
            if not (cohort.schema.takes_files or cohort.schema.layers[-1].suffixes):  # A table's fault is all rows'.
                raise
        errors = faults_of(lambda row: predictor.predict(cohort.take([row])), range(len(cohort)))
    if len(errors) == len(cohort):
        raise InputError("\n".join(dict.fromkeys(errors.values())))
    good = np.setdiff1d(range(len(cohort)), list(errors))
    answers = _answers(predictor, answered := cohort.take(good), columns, support)
    if errors:
        failed = pd.DataFrame(cohort.identifiers()).loc[list(errors)].assign(error=errors.values())
        in_place = answers.set_axis(range(-len(answers), 0) if columns.per_patient else good)
        answers = pd.concat([in_place, failed]).sort_index()
    return answers, answered


def _answers(
    predictor: Predictor, cohort: Cohort, columns: presentation.Columns, support: Cohort | None
) -> pd.DataFrame:
    answers = presentation.table(predictor, cohort, columns)
    if support is not None:
        near = predictor.nearest(cohort, support)
        shown = _names(support).astype(str).iloc[near.row].to_numpy() + " (" + near.label.fillna("unlabelled") + ")"
        answers["nearest examples"] = shown.groupby(near.input).agg("|".join)
    return answers if columns.per_patient else pd.DataFrame(cohort.identifiers()).join(answers)


def cautions(predictor: Predictor, cohort: Cohort, table: pd.DataFrame, thresholds: dict[str, float]) -> list[str]:
    """What the reader of a table of predictions should know."""
    lines = [f'"{name}" is the answer from a probability of {value:.4g}.' for name, value in thresholds.items()]
    if flagged := list(table.get("unusual", ())).count(True):
        lines.append(f"Unlike the examples and the training data, so not to be trusted: {counted(flagged, 'row')}.")
    if len(cohort) >= _FEWEST_FOR_DRIFT:
        with suppress(InputError):  # Not every predictor has examples enough for the test.
            if (drift := predictor.drift(cohort)).shifted:
                lines.append(str(drift))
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
    if not isinstance(predictor, ClassPredictor) or not len(places):
        outputs = f" It answers with {listed(predictor.classes)}." * (len(predictor.classes) > 1)
        if isinstance(predictor, MaskPredictor):
            outputs = f" It outlines {listed(predictor.organs.values())}."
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
