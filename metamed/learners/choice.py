"""From a name or an object to a learner that a verb may change."""

import copy

import torch

from metamed.core import distributed
from metamed.core.modules import choose_device, clone, device_of, follow_seed
from metamed.core.registry import LEARNERS
from metamed.encoders.base import Encoder
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, learners_encoder
from metamed.encoders.pictures.network import BareNetwork
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def usual_learner(cohort: Cohort) -> str:
    """The name of the learner to use where none is asked for."""
    return next((name for name, learner in LEARNERS.items() if learner.is_usual_for(cohort)), "ridge")


def fresh_learner(
    learner: Learner | str,
    encoder: EncoderLike = None,
    window: str | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Learner:
    """A new learner, or a copy that shares only frozen weights with the one given.

    The seed settles the random weights of a built-in encoder that has not been used yet.
    """
    if isinstance(learner, str):
        learner = LEARNERS.named(learner)()
    if not isinstance(learner, Learner):
        raise InputError(f'{learner!r} is not a learner. Give a name such as "ridge", or what train or load returned.')
    if learner.width and device is None:
        # `learner.cuda()` puts every process's learner on the first GPU.
        device = device_of(learner).type if distributed.size() > 1 else device_of(learner)
    learner = clone(learner, choose_device(device))
    if encoder is not None:
        if not isinstance(learner.encoder, UnresolvedEncoder) or learner.encoder.request is not None:
            raise InputError("The learner has its encoder already. Leave out encoder=, or give a learner's name.")
        learner.encoder = clone(learners_encoder(encoder), device_of(learner))
    if window is not None:
        if isinstance(learner.encoder, BareNetwork):
            learner.encoder.window = window
        elif isinstance(learner.encoder, UnresolvedEncoder):
            learner.encoder.requested["window"] = window
        else:
            raise InputError("The encoder is built already. Give window= to its constructor.")
    return learner if learner.width else follow_seed(learner, seed)


class _Vectors(Encoder):
    """Stands for an encoder whose vectors are the inputs."""

    estimates = True
    view_widths: tuple[int, ...] | None = None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs


def with_encoder(learner: Learner, encoder: Encoder) -> Learner:
    """A shallow copy of the learner, which shares all of it but the encoder."""
    shallow = copy.copy(learner)
    shallow._modules = learner._modules | {"encoder": encoder}
    return shallow


def on_vectors(learner: Learner) -> Learner:
    """A shallow copy of the learner, which takes its encoder's vectors. It must declare `reads_vectors`."""
    vectors = _Vectors()
    vectors.view_widths = learner.encoder.view_widths
    return with_encoder(learner, vectors)
