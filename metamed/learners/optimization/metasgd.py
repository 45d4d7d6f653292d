from typing import Any

from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML
from metamed.registry import register


@register("metasgd")
class MetaSGD(MAML):
    """One step, whose size is learned for every weight (Li et al., 2017). It takes `MAML`'s options.

    Departures: `MAML`'s; and the sizes are learned as factors on `inner_lr`, the head's shared by all classes.
    """

    def __init__(self, encoder: EncoderLike = None, *, inner_steps: int = 1, **options: Any) -> None:
        super().__init__(encoder, inner_steps=inner_steps, step_sizes="element", **options)
