"""The base class of encoders that are built around another encoder."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from metamed.core.modules import device_of
from metamed.encoders.base import Encoder, vector_width
from metamed.encoders.choice import EncoderLike, UnresolvedEncoder, as_encoder
from metamed.nn.fitted import Fitted
from tasksets.cohort import Cohort


@dataclass(frozen=True)
class InnerSizes:
    """The sizes of an inner encoder.

    Attributes:
        shape: The shape of one prepared input.
        width: The length of its vectors. It is 0 until the encoder has seen data.
    """

    shape: list[int] = field(default_factory=list)
    width: int = 0


class Nested(Encoder, Fitted):
    """An encoder with an `inner` encoder, such as that of a bag's instances. It takes that one's defaults."""

    metadata: InnerSizes = InnerSizes()

    def __init__(self, encoder: EncoderLike, *buffers: str) -> None:
        Fitted.__init__(self, *buffers)
        self.inner = as_encoder(encoder)
        self._take_after_inner()

    @classmethod
    def for_cohort(cls, cohort: Cohort, inner: EncoderLike = None, **settings: Any) -> Self:
        return cls(UnresolvedEncoder(inner, **settings))

    def inner_cohort(self, cohort: Cohort) -> Cohort:
        """What the inner encoder reads of a cohort."""
        raise NotImplementedError

    def preload(self, cohort: Cohort) -> None:
        self.inner.preload(self.inner_cohort(cohort))

    def initialise_inner(self, inputs: Cohort) -> None:
        """Choose the inner encoder for these inputs, set it up and measure it."""
        if isinstance(self.inner, UnresolvedEncoder):
            self.inner = self.settings["encoder"] = self.inner.resolve(inputs).train(self.training)
        self.inner.check_kind(inputs)
        self.inner.setup(inputs)
        self._take_after_inner()
        self.measure_inner(self.inner.to(device_of(self)).prepare(inputs.take([0, -1])))

    def measure_inner(self, prepared: Tensor) -> None:
        """Record the inner encoder's sizes, from a few inputs that it has prepared."""
        width = vector_width(self.inner, prepared.to(device_of(self)))
        self.metadata = replace(self.metadata, shape=list(prepared.shape[1:]), width=width)

    def _take_after_inner(self) -> None:
        """Adopt the inner encoder's defaults, and the digests of what it was trained on."""
        inner = self.inner
        self.fingerprints |= inner.fingerprints
        self.estimates, self.keeps_inputs = inner.estimates, inner.keeps_inputs
        self.lr, self.inner_lr, self.steps = inner.lr, inner.inner_lr, inner.steps
        self.learner_lr = inner.learner_lr
