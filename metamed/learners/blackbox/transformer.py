import torch
from torch import Tensor, nn

from metamed.core.algebra import attend_to_classes, cosines
from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.layers import HIDDEN, silent
from tasksets.episode import Samples

_HEADS = 4


@register("transformer")
class Transformer(Learner):
    """Attention over the labelled support set, after SNAIL (Mishra et al., 2018) and FEAT (Ye et al., 2020).

    Examples attend to each other, queries attend to the examples, and a last attention reads off the labels.
    Departures: there are no positions or causal convolutions, since a support set has no order; and labels enter as a
    learned bias on attention within a class, which allows any number of classes.
    """

    lr, most_examples = 1e-3, 1000

    def __init__(self, encoder: EncoderLike = None, *, depth: int = 2) -> None:
        super().__init__(encoder)
        self.depth = depth

    def build(self, width: int) -> None:
        self.to_token, self.to_features = nn.Linear(width, HIDDEN), silent(HIDDEN, width)
        self.blocks = nn.ModuleList(_Block() for _ in range(self.depth))
        self.log_scale = nn.Parameter(torch.tensor(10.0).log())

    def adapt(self, support: Samples) -> State:
        features, state = self.encoder(support.inputs), {"y": support.y}
        tokens = self.to_token(features)
        for depth, block in enumerate(self.blocks):
            state[f"tokens.{depth}"] = tokens
            tokens = block(tokens, tokens, support.y @ support.y.T)
        return state | {"examples": features + self.to_features(tokens)}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        tokens = self.to_token(features)
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens, state[f"tokens.{depth}"], None)
        similarities = cosines(features + self.to_features(tokens), state["examples"])
        return attend_to_classes(self.log_scale.exp() * similarities, state["y"])


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.same_class = nn.LayerNorm(HIDDEN), nn.Parameter(torch.linspace(-2, 4, _HEADS))
        self.query, self.key, self.value, self.out = (nn.Linear(HIDDEN, HIDDEN) for _ in range(4))
        self.mix = nn.Sequential(
            nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, 2 * HIDDEN), nn.GELU(), nn.Linear(2 * HIDDEN, HIDDEN)
        )

    def forward(self, tokens: Tensor, examples: Tensor, same_class: Tensor | None) -> Tensor:
        """`tokens [m, HIDDEN]` attend to `examples [n, HIDDEN]`."""
        q, k, v = (
            layer(self.norm(x)).unflatten(1, (_HEADS, -1)).transpose(0, 1)
            for layer, x in [(self.query, tokens), (self.key, examples), (self.value, examples)]
        )
        logits = q @ k.mT / k.shape[-1] ** 0.5
        if same_class is not None:
            logits = logits + self.same_class[:, None, None] * same_class
        tokens = tokens + self.out((logits.softmax(dim=-1) @ v).transpose(0, 1).flatten(1))
        return tokens + self.mix(tokens)
