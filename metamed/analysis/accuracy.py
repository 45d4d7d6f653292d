"""A predictor's accuracy on held-out patients, with its interval."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy

from metamed.analysis.arrays import some_rows
from metamed.targets.base import Target
from metamed.targets.calibration import HeldOut

_MOST_ROWS = 500
_MOST_BLOCKS = 20
Accuracy = dict[str, float]  # The `value`, its 95% interval from `low` to `high`, and the number of `patients`.


def proportion_interval(value: float, variance: float, quantile: float, patients: float) -> Accuracy:
    """Wilson's interval, for as many independent cases as would have this variance."""
    value = min(value, 1.0)
    if variance > 1e-12 < value * (1 - value):
        patients = min(patients, value * (1 - value) / variance)
    low, high = wilson(value, patients, quantile)
    return {"value": value, "low": low, "high": high}


def error_interval(value: float, variance: float, quantile: float, patients: float) -> Accuracy:
    """Student's interval of the mean error of numbers, whose accuracy is minus that error."""
    half = quantile * variance**0.5
    return {"value": -value, "low": max(0.0, -value - half), "high": half - value}


def measured(target: Target, held: HeldOut, interval: Callable[..., Accuracy] = proportion_interval) -> Accuracy | None:
    """The target's accuracy, whose variance comes from leaving out blocks of patients. None with under 3 patients."""
    rows = some_rows(len(held.rows), _MOST_ROWS)
    owners, patients = pd.factorize(held.units[rows])
    if len(patients) < 3:
        return None
    blocks = min(len(patients), _MOST_BLOCKS)
    parts = [rows, *(rows[owners % blocks != block] for block in range(blocks))]
    value, *others = (target.accuracy(held.scores[part], held.y[part]).item() for part in parts)
    variance = (blocks - 1) * float(np.var(others))
    quantile = float(scipy.special.stdtrit(blocks - 1, 0.975))
    return interval(value, variance, quantile, len(patients)) | {"patients": len(patients)}


def wilson(share: float, size: float, quantile: float) -> tuple[float, float]:
    """Wilson's (1927) interval of a share among `size` independent cases."""
    pull = quantile**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return float(centre - half), float(centre + half)
