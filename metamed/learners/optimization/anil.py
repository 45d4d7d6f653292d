from dataclasses import replace
from typing import Any

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML
from tasksets.common.errors import InputError


@register("anil")
class ANIL(MAML):
    """MAML in which only the head adapts (Raghu et al., 2020). It takes `MAML`'s options, and has its departures."""

    traits = MAML.traits

    def __init__(self, encoder: EncoderLike = None, **options: Any) -> None:
        if "adapts" in options:
            raise InputError("ANIL adapts the head alone. Use MAML to choose what adapts.")
        super().__init__(encoder, adapts=(), **options)

    def build(self, width: int) -> None:
        super().build(width)
        if type(self) is ANIL:  # With batch norms, an input's vector depends on the support set.
            vars(self)["traits"] = replace(ANIL.traits, reads_vectors=not self.has_norms)
