from typing import Any

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML


@register("metasgd")
class MetaSGD(MAML):
    """One step, whose size is learned for every weight (Li et al., 2017). It takes `MAML`'s options.

    Departures: `MAML`'s; the sizes are learned as factors on `inner_lr`, the head's shared by all classes; and the head
    starts from prototypes, since a single step through a shared head would not reach the encoder.
    """

    traits = MAML.traits

    def __init__(
        self, encoder: EncoderLike = None, *, inner_steps: int = 1, head: str = "prototypes", **options: Any
    ) -> None:
        super().__init__(encoder, inner_steps=inner_steps, head=head, step_sizes="element", **options)
