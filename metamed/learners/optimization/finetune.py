from typing import Any

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.optimization.maml import MAML
from metamed.learners.traits import Traits
from metamed.learners.transfer import Transfer


@register("finetune")
class FineTune(Transfer, MAML):
    """Train on the common classes, then fine-tune all that is trainable on the support set (Dhillon et al., 2020).

    It is the baseline that meta-learning has to beat. To tune a pretrained network, give `Pretrained(trainable=True)`.

    As in the paper, the head starts from the class means. Departures: the queries take no part, and the steps are
    plain ones unless `inner_optimizer` names others.
    """

    traits = Traits(keeps_examples=False, deterministic=True, builds_early=True)

    def __init__(
        self, encoder: EncoderLike = None, *, inner_steps: int = 25, head: str = "prototypes", **options: Any
    ) -> None:
        MAML.__init__(self, encoder, inner_steps=inner_steps, head=head, first_order=True, **options)

    def build(self, width: int) -> None:
        Transfer.build(self, width)
        MAML.build(self, width)
        for parameter in (*self.parameters(recurse=False), *self.rule.parameters()):
            parameter.requires_grad_(False)
