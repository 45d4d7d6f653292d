"""What a predictor is asked about, as a cohort."""

from typing import Any

from metamed.encoders import Encoder
from tasksets.cohort import Cohort


def cohort_for(encoder: Encoder, kind: Any, x: Any, **options: Any) -> Cohort:
    return Encoder.read(encoder, x, **options)
