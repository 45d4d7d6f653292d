"""Whitening each training row once, instead of in every episode that draws it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from metamed.learners.base import Learner
from metamed.learners.optimization.hoisting import Weighing, fixed_half, sole_whitening
from metamed.modules import clone
from metamed.targets import Classes
from tasksets.augment import View
from tasksets.cohort import Cohort
from tasksets.samplers.classes import ClassEpisodes

_MOST_NUMBERS = 80_000_000


@torch.no_grad()
def with_rows_whitened(learner: Learner, cohort: Cohort, episodes: ClassEpisodes, count: int) -> Learner:
    """A stand-in to train and validate, which shares the learner's parameters; or the learner, if that cannot pay.

    Args:
        cohort: The rows to whiten now. Others, and augmented ones, are whitened when they are drawn.
        count: How many of the episodes will be drawn.
    """
    # Another author's learner might read the inputs themselves, and blends are made before whitening.
    if not type(learner).__module__.startswith("metamed.") or type(learner.target) is not Classes:
        return learner
    if episodes.options.get("interpolate") or len(cohort) * learner.width > _MOST_NUMBERS:
        return learner
    encoder = learner.encoder
    whitening = sole_whitening(encoder, learner.placed(encoder.prepare(cohort.take([0]))))
    if not whitening or count * sum(len(side.rows) for side in episodes.draw(0)) < len(cohort):
        return learner
    table = learner.embed(cohort, partial(fixed_half, whitening))
    places = np.full(len(cohort.source), -1)
    places[cohort.rows] = np.arange(len(cohort))

    def prepare(drawn: Cohort, views: Sequence[View] | None = None) -> Tensor:
        if not views and drawn.source is cohort.source and (found := places[drawn.rows]).min() >= 0:
            return table.index_select(0, learner.placed(torch.from_numpy(found)))
        with torch.no_grad():
            return fixed_half(whitening, learner.placed(encoder.prepare(drawn, views)))

    twin = clone(learner.eval(), sharing=learner.parameters())
    twin.encoder.whitening, vars(twin.encoder)["prepare"] = Weighing(whitening), prepare
    return twin
