"""From a name, a module or nothing at all to the encoder for a cohort."""

from typing import Any

from torch import nn

from metamed.backbones.origins import is_model
from metamed.core.registry import ENCODERS
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.network import BareNetwork
from metamed.encoders.pictures.pretrained import Pretrained
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown

EncoderLike = str | nn.Module | None


class UnresolvedEncoder(Encoder):
    """A request for an encoder, which `resolve` meets once the kind of input is known."""

    def __init__(self, request: EncoderLike, **settings: Any) -> None:
        super().__init__()
        self.request, self.requested = request, settings
        if isinstance(request, str) and request not in ENCODERS and not is_model(request):
            raise unknown("encoder or timm model", request, ENCODERS)
        if not isinstance(request, str | nn.Module | None):
            raise InputError(f'{request!r} is no encoder. Give a name, such as "conv4", or a torch module.')

    def resolve(self, cohort: Cohort) -> Encoder:
        request, schema, name = self.request, cohort.schema, self.name_for(cohort)
        if schema.inner:  # An encoder of another kind is meant for what these inputs hold.
            whole = name in ENCODERS and cohort.kind in ENCODERS[name].kinds
            outer, inner = (name, None) if whole else (schema.default_encoder, request)
            return ENCODERS[outer].for_cohort(cohort, inner=inner, **self.requested)
        try:
            if name in ENCODERS:
                return ENCODERS[name].for_cohort(cohort, **self.requested)
            name = schema.module_encoder if isinstance(request, nn.Module) else schema.timm_encoder if request else name
            return ENCODERS.named(name)(request, **self.requested)
        except TypeError as error:
            raise InputError(f'The encoder "{name}" cannot be built so: {error}. Change its settings.') from error

    def name_for(self, cohort: Cohort) -> str:
        """The name that was asked for, or else that of the cohort's default encoder. A module's is empty."""
        return "" if isinstance(self.request, nn.Module) else self.request or cohort.schema.default_encoder

    def prepare(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            "The learner's encoder depends on the data. Call learner.fit(cohort) first, use train, or give it a module."
        )

    forward = setup_from_tensor = prepare


def as_encoder(request: EncoderLike) -> Encoder:
    return request if isinstance(request, Encoder) else UnresolvedEncoder(request)


def learners_encoder(request: EncoderLike) -> Encoder:
    """Like `as_encoder`, but a module can be run at once."""
    if isinstance(request, Encoder):
        return request
    return BareNetwork(request) if isinstance(request, nn.Module) else UnresolvedEncoder(request)


def for_instances(encoder: Encoder, instances: Cohort, **usual: Any) -> Encoder:
    """The encoder of a bag's instances or a slide's tiles. The default network gets the `usual` settings."""
    if isinstance(encoder, UnresolvedEncoder):
        settings = usual if encoder.name_for(instances) == "pretrained" else {}
        encoder = UnresolvedEncoder(encoder.request, **settings | encoder.requested).resolve(instances)
    if encoder.tuning:
        raise InputError("Instances have no labels to tune a network with. Use trainable=False, or True.")
    if isinstance(encoder, Pretrained) and encoder.trainable == "pooling" and not encoder.is_built:
        encoder.trainable = False  # Nor can they train a pooling, and their tokens would fill the cache.
    return resolved(encoder, instances) if instances.schema.inner else encoder


def resolved(encoder: Encoder, cohort: Cohort) -> Encoder:
    """The encoder for this cohort, with its schema."""
    if isinstance(encoder, BareNetwork):
        encoder = UnresolvedEncoder(encoder.network, **({"window": encoder.window} if encoder.window else {}))
    if isinstance(encoder, UnresolvedEncoder):
        encoder = encoder.resolve(cohort)
    elif cohort.schema.inner and cohort.kind not in encoder.kinds:
        encoder = ENCODERS[cohort.schema.default_encoder](encoder)
    encoder.schema = encoder.schema_for(cohort)
    return encoder
