from typing import Any

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML


@register("fomaml")
class FOMAML(MAML):
    """MAML without second derivatives (Finn et al., 2017). It takes `MAML`'s options, and has its departures.

    The meta-gradient is the query gradient at the adapted weights. By default it takes three plain steps from a shared
    head, which learns far better to first order than a scaled one.
    """

    traits = MAML.traits

    def __init__(
        self, encoder: EncoderLike = None, *, inner_steps: int = 3, head: str = "shared", **options: Any
    ) -> None:
        super().__init__(encoder, inner_steps=inner_steps, first_order=True, head=head, **options)
