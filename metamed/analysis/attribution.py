"""Which parts of an input count for its answer."""

import numpy as np
import torch
from numpy.typing import NDArray

from metamed.encoders import Bag
from metamed.encoders.pictures.base import PictureEncoder
from metamed.scorers import Scorer
from metamed.targets.base import Model
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def instance_scores(scorer: Scorer, cohort: Cohort) -> list[NDArray[np.float64]]:
    """For each bag, the scores `[instances, outputs]` that each instance would get as a bag of its own."""
    if not isinstance(scorer.encoder, Bag):
        raise InputError("Instance scores are for predictors of bags. Read the examples with bag=.")
    batches, sizes = scorer.encoder.prepare_instances(cohort)
    scores = scorer.learner.target.centred(torch.cat(list(map(scorer, batches))))
    return [part.double().numpy() for part in scores.split(sizes)]


def regions(predictor: Model, cohort: Cohort, grid: int) -> NDArray[np.float32]:
    """Occlusion (Zeiler and Fergus, 2014), which asks nothing of the learner or the network."""
    if not isinstance(encoder := predictor.scorer.encoder, PictureEncoder):
        raise InputError("Regions are for predictors of pictures. Use nearest to explain other predictions.")
    maps = np.zeros((len(cohort), max(grid, 0), max(grid, 0)), np.float32)
    for place, scores in enumerate(map(predictor.scorer, encoder.prepare_blanked(cohort, grid))):
        lead = scores[:, predictor.probabilities(scores[:1]).argmax()] - scores.mean(dim=1)
        maps[place] = (lead[0] - lead[1:]).view(grid, grid).numpy()
    return maps
