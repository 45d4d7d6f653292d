from torch import Tensor, nn

from metamed.core.registry import register
from metamed.learners.base import State
from metamed.learners.blackbox.base import WIDTH, InContext, among_others, firmness, shares, stacked
from metamed.learners.traits import Traits
from metamed.nn.functional import unit
from metamed.nn.layers import learned_log, silent


@register("hypernetwork")
class HyperNetwork(InContext):
    """Set encoders read the support set, modulate the features and write a linear classifier (CNAPs; Requeima et al.,
    2019).

    One gives each feature a gain, from how it varies between and within the classes. Another writes each class's
    weights as a sum of the examples, and its bias. Departure: the gains apply to the encoder's output, not to each of
    its layers, so that any encoder serves.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, builds_early=True)

    def build(self, width: int) -> None:
        self.to_gain, self.to_classifier = _SetEncoder(3, 1), _SetEncoder(5, 2)
        self.log_scale = learned_log(10.0)

    def read(self, examples: Tensor, y: Tensor) -> State:
        own, width = shares(y), examples.shape[-1]
        means, noise = own.mT @ examples, own.square().sum(dim=-2, keepdim=True)  # The noise is 1 / shots.
        between = (means - means.mean(dim=-2, keepdim=True)).square().mean(dim=-2)
        within = (own.mT @ examples.square() - means.square()).mean(dim=-2).clamp(min=0)
        variances = ((width * each).log1p() for each in (between, within))
        gain = self.to_gain(stacked(*variances, noise.mean(dim=-1))).mT.exp()
        examples = unit(examples * gain)
        likeness = 4 * among_others(examples @ examples.mT) @ own
        tight = (likeness * own).sum(dim=-2, keepdim=True)
        cells = stacked(y, likeness, likeness.mean(dim=-1, keepdim=True), tight, noise)
        amounts, biases = self.to_classifier(cells).unbind(dim=-1)
        weight = firmness(y) * unit((own + amounts * own.sum(dim=-1, keepdim=True) / 4).mT @ examples)
        return {"gain": gain, "weight": weight, "bias": (biases * own).sum(dim=-2, keepdim=True)}

    def answer(self, state: State, queries: Tensor) -> Tensor:
        return self.log_scale.exp() * unit(queries * state["gain"]) @ state["weight"].mT + state["bias"]


class _SetEncoder(nn.Module):
    """`[..., members, before]` to `[..., members, after]`, each in the light of all (Zaheer et al., 2017)."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.each, self.all, self.out = nn.Linear(before, WIDTH), nn.Linear(WIDTH, WIDTH), silent(WIDTH, after)

    def forward(self, members: Tensor) -> Tensor:
        hidden = self.each(members)
        return self.out((hidden + self.all(hidden.relu().mean(dim=-2, keepdim=True))).tanh())
