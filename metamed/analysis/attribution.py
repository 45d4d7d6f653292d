"""Which parts of an input count for its answer."""

from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from metamed.encoders.pictures.base import PictureEncoder
from metamed.scorers import Scorer
from metamed.targets.base import Model
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError
from tasksets.inputs.base import PictureSource
from tasksets.inputs.nested.bags import Bags


def instance_scores(scorer: Scorer, cohort: Cohort) -> list[NDArray[np.float64]]:
    if not isinstance(cohort.source, Bags):
        raise InputError("Instance scores are for predictors of bags. Read the examples with bag=.")
    rows, sizes = cohort.source.flat(cohort.rows)
    encoder, alone = scorer.encoder, Bags(cohort.source.instances, list(rows[:, None]))
    encoder.preload(cohort)
    batches = np.array_split(np.arange(len(rows)), len(rows) // 256 + 1)
    scores = torch.cat([scorer(encoder.prepare(Cohort.bare(alone, batch))) for batch in batches])
    scores = scorer.learner.target.centred(scores)
    return [part.double().numpy() for part in scores.split(sizes)]


@torch.no_grad()
def regions(predictor: Model, cohort: Cohort, grid: int) -> NDArray[np.float32]:
    """Occlusion (Zeiler and Fergus, 2014), which asks nothing of the learner or the network."""
    encoder, maps = predictor.scorer.encoder, np.zeros((len(cohort), max(grid, 0), max(grid, 0)), np.float32)
    if not isinstance(encoder, PictureEncoder) or not isinstance(cohort.source, PictureSource) or not encoder.size:
        raise InputError("Regions are for predictors of pictures. Use nearest to explain other predictions.")
    if not 2 <= grid <= encoder.size:
        raise InputError(f"grid={grid} must lie between 2 and the pictures' size, {encoder.size}.")
    edges = np.linspace(0, encoder.size, grid + 1).round().astype(int)
    for place, row in enumerate(cohort.rows):
        picture = encoder.preprocess(encoder.frames(cohort.source, row))
        if len(picture) != 1:
            raise InputError(f"Input {place} has {len(picture)} frames, and regions are for single pictures.")
        blanked = picture.repeat(grid * grid + 1, 1, 1, 1)
        for number, (top, left) in enumerate(product(range(grid), repeat=2), start=1):
            square = blanked[number, :, edges[top] : edges[top + 1], edges[left] : edges[left + 1]]
            square[:] = picture[0].flatten(1).median(dim=1).values[:, None, None]
        scores = predictor.scorer(torch.cat([encoder.stem(part).cpu() for part in blanked.split(16)]))
        lead = scores[:, predictor.probabilities(scores[:1]).argmax()] - scores.mean(dim=1)
        maps[place] = (lead[0] - lead[1:]).view(grid, grid).numpy()
    return maps
