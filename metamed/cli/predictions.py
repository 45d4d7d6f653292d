"""A predictor's answers as a table, and its summary as text."""

from pathlib import Path
from typing import Any

import pandas as pd

from metamed.adaptation.predictor import Predictor
from metamed.analysis.ranking import ranked
from metamed.learners.base import Learner
from metamed.targets.base import Request
from tasksets.cohort import Cohort
from tasksets.common.errors import counted, listed
from tasksets.reading.inputs import read_inputs

_OF_LABELLED = ("label", "label_type", "features", "categories", "mask", "raters", "time")


def for_inputs(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that apply to unlabelled inputs, whose features the predictor names."""
    return {name: value for name, value in reading.items() if name not in _OF_LABELLED}


def read_like(examples: Cohort, learner: Learner | str, source: str, reading: dict[str, Any]) -> Cohort:
    """Unlabelled inputs, in the columns and types of a trained learner or else of the examples."""
    schema = learner.encoder.schema_for(examples) if isinstance(learner, Learner) else examples.schema
    return read_inputs(source, schema, **for_inputs(reading))


def table(
    predictor: Predictor, cohort: Cohort, coverage: float, folder: Path, top: int | None, support: Cohort | None
) -> pd.DataFrame:
    """A row for each input, which is scored once. Answers that fit no cell, such as masks, go into `folder`."""
    target, columns = predictor.target, dict[str, Any]()
    scores = target.run(predictor, cohort)
    answers = target.columns(predictor, cohort, scores, Request(_names(cohort), coverage, folder))
    ranking = ranked(predictor.scorer, cohort, predictor.probabilities(scores), top) if top else []
    for place, lines in enumerate(zip(*ranking, strict=True), start=1):
        columns[f"rank {place}"] = [line.label for line in lines]
        columns[f"rank {place} probability"] = [round(line.probability, 4) for line in lines]
        if any(line.terms for each in ranking for line in each):
            columns[f"rank {place} terms"] = ["|".join(line.terms) for line in lines]
    if support is not None:
        near = predictor.nearest(cohort, support)
        shown = _names(support).astype(str).iloc[near.row].to_numpy() + " (" + near.label.fillna("unlabelled") + ")"
        columns["nearest examples"] = shown.groupby(near.input).agg("|".join)
    return pd.concat([pd.DataFrame(cohort.identifiers()), answers, pd.DataFrame(columns)], axis="columns")


def instances(predictor: Predictor, cohort: Cohort) -> pd.DataFrame:
    """A row for each instance of each bag, numbered in the order given."""
    scores, columns = predictor.instance_scores(cohort), [f"score({name})" for name in predictor.classes]
    frames = [pd.DataFrame(each, range(1, len(each) + 1), columns) for each in scores]
    return pd.concat(frames, keys=list(_names(cohort)), names=["input", "instance"]).round(4).reset_index()


def summary(predictor: Predictor, examples: Cohort) -> str:
    """What a predictor made of its examples. `examples` are its last ones, which are named if they look mislabelled."""
    if "review" not in predictor.target.offers or not len(examples):
        outputs = f" It answers with {listed(predictor.classes)}." * (len(predictor.classes) > 1)
        return f"Adapted to {counted(len(examples), 'example')}.{outputs}"
    review, names = predictor.review(), _names(examples)
    lines, earlier = (
        [str(review), predictor.target.assumption(predictor)],
        sum(predictor.shots.values()) - len(examples),
    )
    for row in review.doubtful[review.doubtful.row >= earlier].itertuples():
        place = row.row - earlier
        name = names[place] if "path" in examples.table else f"patient {examples.column('patient')[place]}"
        lines.append(f'Check the label of {name}: it is "{row.label}", and looks like "{row.looks_like}".')
    return "\n".join(lines)


def _names(cohort: Cohort) -> pd.Series:
    return cohort.identifiers()["input"]
