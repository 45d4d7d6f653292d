"""From scores to decisions: one a patient, or at a threshold for a wanted sensitivity."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from metamed.targets.base import Model
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, unknown
from tasksets.inputs.base import Rows

_DECISIVE = 1e6  # A score that outweighs any other, at any calibration.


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
    places, known = torch.tensor(groups, device=values.device), ~values[:, 0].isnan()
    sums = values.new_zeros(groups.max() + 1, values.shape[1]).index_add_(0, places[known], values[known])
    return sums / places[known].bincount(minlength=len(sums))[:, None]


def held_out_cases(predictor: Model, held: HeldOut) -> Tensor:
    """A row for each held-out example and each output that it has: the output, the example's share in its patient,
    the probability that it got, and the probability that its patient got."""
    if not len(held.rows):
        return torch.empty(0, 4, dtype=torch.float64)
    patients = pd.factorize(held.units)[0]
    rows, outputs = (held.y > 0.5).nonzero().T
    pairs = pd.Series(patients[rows.numpy()] * held.y.shape[1] + outputs.numpy())
    shares = 1 / torch.tensor(pairs.groupby(pairs).transform("size").to_numpy(float))
    each, together = map(predictor.probabilities, (held.scores, means_by(held.scores, patients)[patients]))
    return torch.stack([outputs, shares, each[rows, outputs], together[rows, outputs]], dim=1)


def thresholds(classes: list[str], cases: Tensor, wanted: Mapping[str, float], per_patient: bool) -> dict[str, float]:
    """For each class, the probability that the wanted share of its new cases will reach (Vovk, 2012)."""
    found = {}
    for name, sensitivity in _checked("sensitivity", wanted, classes).items():
        own = cases[cases[:, 0] == classes.index(name)]
        found[name] = Calibration(conformity=own[:, 3 if per_patient else 2], weights=own[:, 1]).threshold(sensitivity)
        if found[name] == -np.inf:
            patients = round(own[:, 1].sum().item())
            lower = f"Ask for at most {100 * patients // (patients + 1) / 100:g}, or add" if patients else "Add"
            raise InputError(
                f'A sensitivity of {sensitivity:g} for "{name}" needs {math.ceil(1 / (1 - sensitivity) - 1 - 1e-6)} of '
                f"its patients to test on, and the examples had {counted(patients, 'such patient')}. {lower} examples."
            )
    return found


def decided(predictor: Model, scores: Tensor, least: Mapping[str, float]) -> Tensor:
    """Scores that answer with a class wherever its probability is at `least` so high, and nowhere else."""
    if not _checked("threshold", least, predictor.classes):
        return scores
    places = [predictor.classes.index(name) for name in least]
    reach = predictor.probabilities(scores)[:, places] / torch.tensor(list(least.values()), dtype=torch.float64)
    forced = scores.double().clone()
    # Where several reach their thresholds, or none does, the one that comes furthest is the likeliest.
    forced[:, places] = _DECISIVE * torch.where(reach >= 1, 1 + reach.log(), reach - 2)
    return forced


def _checked(option: str, shares: Mapping[str, float], classes: list[str]) -> Mapping[str, float]:
    for name, share in shares.items():
        if name not in classes:
            raise unknown("class", name, classes)
        if not 0 < share < 1 + (option == "threshold") * 1e-9:
            raise InputError(f'The {option} of "{name}" is {share:g}. It must lie between 0 and 1, such as 0.9.')
    return shares
