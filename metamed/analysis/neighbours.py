"""The examples that are most like an input."""

import numpy as np
import pandas as pd
import torch

from metamed.learners.base import Learner
from metamed.nn.functional import cosines
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


@torch.no_grad()
def nearest(learner: Learner, inputs: Cohort, support: Cohort, count: int) -> pd.DataFrame:
    if not (isinstance(support, Cohort) and support and inputs) or count < 1:
        raise InputError("nearest needs inputs, the examples as a Cohort, and a count of at least 1.")
    found = cosines(learner.embed(inputs), learner.embed(support)).cpu().topk(min(count, len(support)), dim=1)
    rows = found.indices.flatten().numpy()
    which = np.arange(len(inputs)).repeat(found.indices.shape[1])
    pairs = pd.DataFrame({"input": which, "row": rows, "similarity": found.values.flatten().numpy()})
    return pd.concat([pairs, support.take(rows).table.drop(columns=list(pairs), errors="ignore")], axis="columns")
