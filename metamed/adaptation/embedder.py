"""A learner for the verbs that use only its encoder."""

from metamed.adaptation.predictor import Predictor
from metamed.core.modules import device_of, is_frozen
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner
from metamed.learners.choice import fresh_learner
from metamed.scorers.base import initialising, loading
from metamed.scorers.options import Device
from tasksets.cohort import Cohort


def embedder(
    given: Learner | Predictor | str | None,
    shuffled: Cohort,
    encoder: EncoderLike,
    window: str | None,
    device: Device,
    seed: int,
) -> Learner:
    """A copy that can `embed` these cases. An encoder that has seen no data takes its statistics from the first few."""
    start = given.learner if isinstance(given, Predictor) else given or "ridge"
    learner = fresh_learner(start, encoder, window, device, seed).eval()
    sample = shuffled.take(range(min(len(shuffled), learner.batch_rows)))
    device = device_of(learner.prior)
    with initialising(learner, seed), loading(shuffled, seed):
        own = learner.resolve_encoder(shuffled)
        if not learner.width:
            own.setup(sample)
        own.to(device)
        inputs = own.prepare(sample) if learner.width or is_frozen(own) else own.setup_from_support(sample, None)
    own.to(device).check_ranges(inputs)
    return learner
