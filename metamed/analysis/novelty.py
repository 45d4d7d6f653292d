"""Telling an input of a class that the predictor never saw."""

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import Tensor

from metamed.scorers import Scorer
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.common.errors import InputError

_FEWEST_PATIENTS = 8


def novelty(scorer: Scorer, scores: Tensor) -> Tensor:
    """Minus the best class's lead (Vaze et al., 2022), `[n]`."""
    return -scorer.learner.target.centred(scores).amax(dim=1).double()


def held_out_novelty(scorer: Scorer, held: HeldOut) -> Tensor:
    """For each held-out example, its novelty and its share in its patient, `[n, 2]`."""
    shares = 1 / pd.Series(held.units).groupby(held.units).transform("size").to_numpy(float)
    return torch.stack([novelty(scorer, held.scores), torch.tensor(shares)], dim=1)


def limit(held: Tensor, false_alarms: float) -> float:
    """The novelty that this share of the known classes' new inputs will pass. Infinite with too few patients to say.

    It is the conformal quantile where there are patients enough, and else Student's prediction bound.
    """
    if not 0 <= false_alarms < 1:
        raise InputError(f"false_alarms={false_alarms} must lie between 0 and 1, such as 0.05.")
    values, shares = held.cpu().T
    if (patients := shares.sum().item()) < _FEWEST_PATIENTS - 1e-6 or not false_alarms:
        return np.inf
    if (quantile := -Calibration(conformity=-values, weights=shares).threshold(1 - false_alarms)) < np.inf:
        return quantile
    mean = shares @ values / patients
    spread = (shares @ (values - mean).square() / (patients - 1)).sqrt()
    bound = mean + stdtrit(patients - 1, 1 - false_alarms) * spread * np.sqrt(1 + 1 / patients)
    return max(bound.item(), values.max().item())
