import torch
from torch import Tensor
from torch.nn import functional

from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import full_precision, solve, unit
from metamed.nn.layers import learned_log
from tasksets.episode import Samples


@register("frn")
class FRN(Learner):
    """A query belongs to the class from whose patch tokens ridge regression best rebuilds its own (Wertheimer et al.,
    2021). A network that trains gives it its feature map. A frozen one needs `Pretrained(tokens=4)`.

    Departures: tokens have length 1, and gain a constant so that opposite ones differ, as the paper's positive ones
    need not; and there is no auxiliary loss.
    """

    traits = Traits(deterministic=True, stackable=True, builds_early=True)
    most_examples = 1000

    def build(self, width: int) -> None:
        self.log_penalty, self.log_gain = learned_log(1.0), learned_log(1.0)
        self.log_scale = learned_log(20.0)

    def adapt(self, support: Samples) -> State:
        tokens = self._tokens(support.inputs)
        members = support.y.T.repeat_interleave(tokens.shape[1], dim=1)
        return _savings(tokens.flatten(0, 1), members, self.log_penalty.exp(), self.log_gain.exp())

    def score(self, state: State, inputs: Tensor) -> Tensor:
        tokens = self._tokens(inputs)
        z = tokens @ state["basis"].T if "basis" in state else tokens
        errors = tokens.square().sum(dim=(1, 2))[:, None] - (z @ state["forms"][:, None] * z).sum(dim=(2, 3)).T
        return -self.log_scale.exp() * errors / tokens.shape[1]

    def _tokens(self, inputs: Tensor) -> Tensor:
        """`[n, positions, d]`."""
        return unit(functional.pad(unit(self.encoder.tokens(inputs)), (0, 1), value=1.0))


@full_precision
def _savings(tokens: Tensor, members: Tensor, penalty: Tensor, gain: Tensor) -> State:
    """For each class a quadratic form: the part of a token's squared length that its reconstruction explains.

    `tokens` is `[m, d]` and `members` `[classes, m]`. With fewer tokens than dimensions, it is a form of the products
    with the tokens, which is smaller.
    """
    count, width = tokens.shape
    eye = torch.eye(min(count, width)).to(tokens)
    ridge = penalty * (members.sum(dim=1) / width)[:, None, None] * eye
    if count >= width:
        gram = (members[:, None] * tokens.T) @ tokens
        hat = gain * solve(gram + ridge, gram)
        return {"forms": 2 * hat - hat @ hat}
    gram = tokens @ tokens.T
    core = gain * solve(members[:, :, None] * gram + ridge, members[:, :, None] * eye)
    return {"forms": 2 * core - core @ gram @ core, "basis": tokens}
