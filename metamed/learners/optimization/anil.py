from typing import Any

from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML
from metamed.registry import register


@register("anil")
class ANIL(MAML):
    """MAML in which only the head adapts (Raghu et al., 2020). It takes `MAML`'s options, and has its departures."""

    def __init__(self, encoder: EncoderLike = None, **options: Any) -> None:
        super().__init__(encoder, adapts=(), **options)
