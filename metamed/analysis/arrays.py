"""The types of the arrays that a predictor gives, and a way to bound the work on many rows."""

import numpy as np
from numpy.typing import NDArray

from tasksets.inputs.base import Rows

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def some_rows(count: int, most: int, seed: int = 0) -> Rows:
    """At most so many of `count` rows, in a random order that the seed fixes."""
    return np.random.default_rng(seed).permutation(count)[:most]
