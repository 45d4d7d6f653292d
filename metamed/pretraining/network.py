"""From what a user names as the encoder to a network that `pretrain` may change."""

from torch import nn

from metamed.core.modules import clone, follow_seed
from metamed.core.registry import ENCODERS
from metamed.encoders.base import Encoder
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder
from metamed.encoders.pictures.base import PictureEncoder
from metamed.encoders.pictures.self_supervised import SelfSupervised
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError


def trainable_network(
    request: EncoderLike, cohort: Cohort, size: int | None, window: str | None, seed: int
) -> PictureEncoder:
    """A new network or a copy, set up for the cohort."""
    settings = {key: value for key, value in {"size": size, "window": window}.items() if value}
    if isinstance(request, nn.Module):
        request = request.unfrozen() if isinstance(request, SelfSupervised) else follow_seed(clone(request), seed)
    elif request is None or request == "pretrained" or request not in ENCODERS:
        request, settings = request or "pretrained", settings | {"trainable": True}
    if isinstance(request, Encoder) and settings:
        raise InputError("The encoder is built already, with its own size and window. Leave them out.")
    network = request if isinstance(request, Encoder) else UnresolvedEncoder(request, **settings).resolve(cohort)
    if isinstance(network, PictureEncoder) and network.keeps_inputs:
        network.setup(cohort)
        PictureEncoder.setup(network, cohort)  # A module of the user's would leave the size of arrays open.
        network.peak.fill_(1)  # It learns from pictures that run from 0 to 1, whatever the arrays hold.
        if any(each.requires_grad for each in network.parameters()):
            return network
    raise InputError(
        'pretrain needs an encoder of pictures with weights to train, such as "conv4", a timm name, '
        "or Pretrained(name, trainable=True)."
    )
