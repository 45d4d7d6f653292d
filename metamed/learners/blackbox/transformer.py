from typing import Any

import torch
from torch import Tensor, nn

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import State
from metamed.learners.blackbox.base import WIDTH, InContext, Recall, among_others, shares, stacked
from metamed.learners.traits import Traits
from metamed.nn.layers import silent

_HEADS = 4


@register("transformer")
class Transformer(InContext):
    """Attention over the labelled support set, after SNAIL (Mishra et al., 2018) and CAML (Fifty et al., 2024).

    Each example has a token for each class, which starts from its label. Tokens attend across the examples and mix
    across the classes, as in TabPFN, and queries attend to the result. Departures: there are no positions or
    convolutions, since a support set has no order; and the vectors enter as a bias on the attention.

    Args:
        depth: Layers of attention among the examples.
        synthetic: See `InContext`.
    """

    traits = Traits(reads_vectors=True, deterministic=True, builds_early=True)
    most_examples = 1000

    def __init__(self, encoder: EncoderLike = None, *, depth: int = 2, **options: Any) -> None:
        super().__init__(encoder, **options)
        self.depth = depth

    def build(self, width: int) -> None:
        self.to_token, self.to_values, self.recall = nn.Linear(2, WIDTH), silent(WIDTH + 1, 2), Recall()
        self.blocks = nn.ModuleList(_Block() for _ in range(self.depth))

    def read(self, examples: Tensor, y: Tensor) -> State:
        similarities, tokens = among_others(examples @ examples.mT), self.to_token(stacked(y, shares(y)))
        for block in self.blocks:
            tokens = block(tokens, similarities, shares(y).sum(dim=-1))
        written = self.to_values(torch.cat([tokens, y[..., None]], dim=-1))
        return {"examples": examples, "values": Recall.values(y, written)}

    def answer(self, state: State, queries: Tensor) -> Tensor:
        return self.recall(queries @ state["examples"].mT, state["values"])


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.linspace(1, 3, _HEADS))
        self.query, self.key, self.value = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.mix = nn.Sequential(nn.Linear(4 * WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))

    def forward(self, tokens: Tensor, similarities: Tensor, weights: Tensor) -> Tensor:
        """`tokens [..., n, classes, WIDTH]`, with `similarities [..., n, n]` and each example's `weights [..., n]`."""
        pooled = tokens.mean(dim=-2)
        q, k = (layer(pooled).unflatten(-1, (_HEADS, -1)) for layer in (self.query, self.key))
        logits = torch.einsum("...ihd,...jhd->...hij", q, k) / q.shape[-1]
        attention = (logits + self.log_sharpness.exp()[:, None, None] * similarities[..., None, :, :]).softmax(dim=-1)
        values = self.value(tokens - pooled[..., None, :])
        near = torch.einsum("...hij,...jchd->...ichd", attention, values.unflatten(-1, (_HEADS, -1))).flatten(-2)
        linear = torch.einsum("...ij,...jcd->...icd", 4 * similarities * weights[..., None, :], values)
        return tokens + self.mix(torch.cat([tokens, near, linear, pooled[..., None, :].expand_as(tokens)], dim=-1))
