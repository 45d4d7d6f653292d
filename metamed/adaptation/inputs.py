"""What a predictor is asked about, as a cohort."""

from typing import Any

from metamed.encoders import Encoder, Phenotypes, Tabular
from metamed.encoders.pictures import PictureEncoder
from tasksets.cohort import Cohort
from tasksets.readers.inputs import read_inputs


def cohort_for(encoder: Encoder, kind: Any, x: Any, **options: Any) -> Cohort:
    if isinstance(encoder, Tabular) and kind == "table":
        options["columns"] = encoder.columns
    if isinstance(encoder, Phenotypes):
        options["terms_column"] = encoder.facts["column"]
    if isinstance(encoder, PictureEncoder) and encoder.size:
        kind = "picture"
    cohort = read_inputs(x, kind=kind, **options)
    encoder.accept(cohort)
    return cohort
