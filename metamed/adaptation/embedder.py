"""A learner for the verbs that use only its encoder."""

import numpy as np
import torch

from metamed.adaptation.predictor import Predictor
from metamed.core.modules import device_of
from metamed.core.randomness import seeded
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from tasksets.cohort import Cohort


def embedder(
    given: Learner | Predictor | str | None,
    shuffled: Cohort,
    encoder: EncoderLike,
    window: str | None,
    device: str | torch.device | None,
    seed: int,
) -> Learner:
    """A copy that can `embed` these cases. An encoder that has seen no data takes its statistics from the first few."""
    start = given.learner if isinstance(given, Predictor) else given or "ridge"
    learner = fresh_learner(start, encoder, window, device, seed).eval()
    with seeded(seed):
        settled = learner.resolve_encoder(shuffled)
        sample = shuffled.take(np.arange(min(len(shuffled), learner.batch_rows)))
        if learner.width:
            inputs = settled.prepare(sample)
        else:
            settled.setup(sample)
            inputs = settled.to(device_of(learner.prior)).setup_from_support(sample, None)
    settled.to(device_of(learner.prior)).check_ranges(inputs)
    return learner
