"""From a name, a module or nothing at all to the encoder for a cohort."""

from typing import Any

from torch import nn

from metamed.core.registry import ENCODERS
from metamed.encoders.base import Encoder
from metamed.encoders.pictures.dense import Dense
from metamed.encoders.pictures.network import Network
from metamed.encoders.pictures.pretrained import Pretrained
from metamed.encoders.tabular import Tabular
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.inputs.arrays import ArraySource

EncoderLike = str | nn.Module | None
_NESTED = ("bag", "question")  # With these, an encoder of another kind is meant for the instances, or the pictures.


class UnresolvedEncoder(Encoder):
    """Stands in for an encoder that only the data can settle."""

    def __init__(self, request: EncoderLike, **settings: Any) -> None:
        super().__init__()
        self.request, self.requested = request, settings
        if isinstance(request, str) and request not in ENCODERS:
            import timm

            if not timm.is_model(request):
                raise unknown("encoder or timm model", request, ENCODERS)
        elif not isinstance(request, str | nn.Module | None):
            raise InputError(f'{request!r} is no encoder. Give a name, such as "conv4", or a torch module.')

    def resolve(self, cohort: Cohort) -> Encoder:
        request, kind = self.request, cohort.kind
        if kind in _NESTED:
            whole = isinstance(request, str) and request in ENCODERS and kind in ENCODERS[request].kinds
            outer, inner = (str(request), None) if whole else (kind, request)
            return ENCODERS[outer].for_cohort(cohort, inner=inner, **self.requested)
        if isinstance(request, nn.Module):
            return Tabular(request) if cohort.kind == "table" else Network(request, **self.requested)
        name = self.name_for(cohort)
        if name not in ENCODERS:
            return (Dense if cohort.label_type == "mask" else Pretrained)(name, **self.requested)
        try:
            return ENCODERS[name].for_cohort(cohort, **self.requested)
        except TypeError as error:
            raise InputError(f'The encoder "{name}" cannot be built so: {error}. Change its settings.') from error

    def name_for(self, cohort: Cohort) -> str:
        """Empty for a module."""
        return "" if isinstance(self.request, nn.Module) else self.request or _default(cohort)

    def prepare(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError("The learner has not seen any data yet. Call learner.fit(cohort) first, or use train.")

    forward = prepare


def as_encoder(request: EncoderLike) -> Encoder:
    return request if isinstance(request, Encoder) else UnresolvedEncoder(request)


def settled(encoder: Encoder, cohort: Cohort) -> Encoder:
    if isinstance(encoder, UnresolvedEncoder):
        return encoder.resolve(cohort)
    return ENCODERS[cohort.kind](encoder) if cohort.kind in _NESTED and cohort.kind not in encoder.kinds else encoder


def _default(cohort: Cohort) -> str:
    if cohort.label_type == "mask":
        return "dense"
    if isinstance(cohort.source, ArraySource):
        return "table" if cohort.source.stack(cohort.rows[:1]).ndim <= 2 else "pretrained"
    return {"table": "table", "terms": "terms"}.get(cohort.kind, "pretrained")
