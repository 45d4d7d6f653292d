"""What a predictor is asked about, as a cohort."""

from functools import partial
from typing import Any

from metamed.encoders import Bag, Encoder, Phenotypes, Tabular
from metamed.encoders.pictures.base import PictureEncoder
from tasksets.cohort import Cohort
from tasksets.reading.inputs import read_inputs
from tasksets.reading.nested import read_bags, read_questions


def cohort_for(encoder: Encoder, kind: Any, x: Any, **options: Any) -> Cohort:
    """`kind` is that of the support set's inputs."""
    if isinstance(x, Cohort):
        cohort = x
    elif isinstance(encoder, Bag):
        column = options.pop("bag", None) or encoder.facts["column"]
        cohort = read_bags(x, column, partial(cohort_for, encoder.inner, encoder.facts["kind"], **options))
    elif kind == "question":
        cohort = read_questions(x, options.pop("question", None), partial(read_inputs, kind="picture", **options))
    else:
        if isinstance(encoder, Tabular) and kind == "table":
            options["columns"] = encoder.columns
        if isinstance(encoder, Phenotypes):
            options["terms_column"] = encoder.facts["column"]
        cohort = read_inputs(
            x, kind="picture" if isinstance(encoder, PictureEncoder) and encoder.size else kind, **options
        )
    if "location" not in encoder.kinds:
        encoder.check_kind(cohort)
    return cohort
