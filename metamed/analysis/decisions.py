"""From scores to decisions: one a patient, or at a threshold for a wanted sensitivity."""

import math
import sys

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.scorers.batches import TensorFunction
from metamed.targets.calibration import HeldOut, conformal_quantile, patient_weights
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.inputs.base import Rows


def patients_of(cohort: Cohort) -> tuple[Rows, pd.Index]:
    """A number for each input's patient, and their names in the order in which they first come."""
    if cohort.known("patient").isna().any():
        raise InputError(
            "One answer a patient needs each input's patient. Give a sheet with a column of them, DICOM files, or a "
            "Cohort that was read with patient=."
        )
    return pd.factorize(cohort.column("patient"))


def means_by(values: Tensor, groups: Rows) -> Tensor:
    """The mean of `values [n, d]` in each of the groups, which are numbered from 0: `[groups, d]`. NaN is skipped."""
    return torch.tensor(pd.DataFrame(values.numpy()).groupby(groups).mean().to_numpy())


def held_out_cases(probabilities: TensorFunction, held: HeldOut) -> Tensor:
    """A row `[cases, 4]` for each held-out example and each output that it has.

    Its columns are the output, the example's weight within its patient, its probability, and its patient's.
    """
    if not len(held.rows):
        return torch.empty(0, 4, dtype=torch.float64)
    patients = pd.factorize(held.units)[0]
    rows, outputs = (held.y > 0.5).nonzero().T
    weights = patient_weights(patients[rows.numpy()] * held.y.shape[1] + outputs.numpy())
    each, together = map(probabilities, (held.scores, means_by(held.scores, patients)[patients]))
    return torch.stack([outputs, weights, each[rows, outputs], together[rows, outputs]], dim=1)


def threshold_for(name: str, sensitivity: float, cases: Tensor, per_patient: bool) -> float:
    """The probability that this proportion of a class's new cases will reach, from its own `cases` (Vovk, 2012)."""
    if (found := conformal_quantile(cases[:, 3 if per_patient else 2], cases[:, 1], sensitivity)) > -np.inf:
        return max(found, sys.float_info.min)
    patients = round(cases[:, 1].sum().item())
    lower = f"Ask for at most {100 * patients // (patients + 1) / 100:g}, or add" if patients else "Add"
    raise InputError(
        f'A sensitivity of {sensitivity:g} for "{name}" needs {math.ceil(1 / (1 - sensitivity) - 1 - 1e-6)} of its '
        f"patients to test on, and the predictor had {counted(patients, 'such patient')}. {lower} examples."
    )
