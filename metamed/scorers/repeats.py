"""Finding a patient's repeated visits in a support set that does not say who is who."""

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from tasksets.inputs.base import Rows

_NEAREST = 0.5  # Two visits lie within this share of the usual distance within a class.
_BY_CHANCE = 0.05  # The share of rows that may have a stranger as near.
_MOST_ROWS = 3000  # Of a class. With more, a few repeats hardly matter.
_MOST_RESIDUALS = 1000


def repeat_visits(vectors: Tensor, strata: Rows) -> Rows:
    """A number for each of `vectors [n, d]`, shared by those of one stratum that lie nearer than strangers would.

    In `k` dimensions, strangers' squared distances are about chi-squared with `k` degrees of freedom, so the fewer
    directions the rows vary in, the nearer two must be. Equal rows are left apart: they are codes that patients share,
    or copies, which are known as such.
    """
    visits = np.arange(len(vectors))
    members = [rows for rows in pd.Series(strata).groupby(strata).indices.values() if len(rows) > 1]
    vectors = vectors.double()
    centred = [vectors[rows] - vectors[rows].mean(dim=0) for rows in members]
    if not any(each.any() for each in centred):
        return visits
    # The classes together show the directions and the usual distance better than one of a few patients does.
    residuals = torch.cat(centred[:_MOST_RESIDUALS])[:_MOST_RESIDUALS]
    gram = residuals @ residuals.T
    dimensions = float(gram.trace() ** 2 / gram.square().sum())
    usual = (2 * gram.diagonal().mean()).sqrt()
    for rows, own in zip(members, centred, strict=True):
        if len(rows) <= _MOST_ROWS:
            apart = torch.cdist(own, own, compute_mode="donot_use_mm_for_euclid_dist")
            by_chance = (scipy.special.chdtri(dimensions, 1 - _BY_CHANCE / len(rows)) / dimensions) ** 0.5
            reach = usual * min(_NEAREST, by_chance)
            if (near := ((apart > 0) & (apart < reach)).numpy()).any():
                visits[rows] = rows[scipy.sparse.csgraph.connected_components(near, directed=False)[1]]
    return visits
