"""A predictor's answers as a table, and its summary as text."""

from typing import Any

import numpy as np
import pandas as pd

from metamed.adaptation.predictor import Predictor
from tasksets.cohort import Cohort

_MOST_COLUMNS = 20  # With more classes, only the predicted one's probability is listed.


def for_inputs(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options that apply to unlabelled inputs, whose features the predictor names."""
    return {name: value for name, value in reading.items() if name not in ("label", "features", "categories")}


def table(
    predictor: Predictor, cohort: Cohort, coverage: float, top: int | None, support: Cohort | None
) -> pd.DataFrame:
    chances, names = predictor.predict_proba(cohort), predictor.predict(cohort)
    columns: dict[str, Any] = {"input": _names(cohort)}
    if cohort.reading.patients_known:
        columns["patient"] = cohort.column("patient")
    columns |= {"prediction": names, "probability": chances.max(axis=1), "unusual": predictor.unusual(cohort)}
    possible = predictor.predict_set(cohort, coverage)
    columns["possible"] = [
        "(any class)" if len(each) == len(predictor.classes) > _MOST_COLUMNS else "|".join(each) for each in possible
    ]
    columns["assumed prevalence"] = [predictor.prevalence[name] for name in names]
    if len(predictor.classes) <= _MOST_COLUMNS:
        columns |= {f"p({name})": chances[:, place] for place, name in enumerate(predictor.classes)}
    for place, lines in enumerate(zip(*predictor.rank(cohort, top), strict=True) if top else (), start=1):
        columns[f"rank {place}"] = [line.label for line in lines]
        columns[f"rank {place} probability"] = [line.probability for line in lines]
        if cohort.kind == "terms":
            columns[f"rank {place} terms"] = ["|".join(line.terms) for line in lines]
    if support is not None:
        near = predictor.nearest(cohort, support)
        shown = _names(support).astype(str).iloc[near.row].to_numpy() + " (" + near.label.fillna("unlabelled") + ")"
        columns["nearest examples"] = shown.groupby(near.input).agg("|".join)
    return pd.DataFrame(columns).round(4)


def summary(predictor: Predictor, examples: Cohort) -> str:
    review, names = predictor.review(), _names(examples)
    lines = [str(review), assumption(predictor)]
    for row in review.doubtful.itertuples():
        name = names[row.row] if "path" in examples.table else f"patient {examples.column('patient')[row.row]}"
        lines.append(f'Check the label of {name}: it is "{row.label}", and looks like "{row.looks_like}".')
    return "\n".join(lines)


def assumption(predictor: Predictor) -> str:
    if predictor.choices.prevalence is None:
        return "Probabilities assume that all classes are equally common."
    return (
        "Probabilities assume " + ", ".join(f"{name} {share:.1%}" for name, share in predictor.prevalence.items()) + "."
    )


def _names(cohort: Cohort) -> pd.Series:
    """Each input's path, or its number among the rows."""
    return cohort.table.get("path", pd.Series(np.arange(1, len(cohort) + 1)))
