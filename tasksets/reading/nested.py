"""Inputs like a cohort's."""

from typing import Any

from tasksets.cohort import Cohort
from tasksets.reading.inputs import read_inputs


def read_inputs_like(examples: Cohort, x: Any, **options: Any) -> Cohort:
    return read_inputs(x, examples.schema, **options)
