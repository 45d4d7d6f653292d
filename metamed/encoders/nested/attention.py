"""The attention of a question to the patch tokens of a picture."""

import torch
from torch import Tensor, nn

from metamed.core.randomness import generator
from metamed.nn.functional import unit

_KEYS = 8


class QuestionAttention(nn.Module):
    """A question weighs a picture's patch tokens, by what they show and where they lie (Yang et al., 2016).

    At first it weighs them all alike.

    Args:
        question, positions, token: The length of a question's vector, the number of tokens, and their length.
        reduced: The length of the result, to which a fixed random projection brings the tokens' weighted mean.
    """

    reduction: Tensor

    def __init__(self, question: int, positions: int, token: int, reduced: int) -> None:
        super().__init__()
        rng = generator(1)
        self.to_query = nn.Parameter(torch.zeros(question, _KEYS + positions))
        self.to_key = nn.Parameter(torch.randn(token, _KEYS, generator=rng))
        self.register_buffer("reduction", torch.randn(token, reduced, generator=rng))

    def forward(self, questions: Tensor, tokens: Tensor) -> Tensor:
        """`[n, question]` and `[n, positions, token]` to unit vectors `[n, reduced]`."""
        tokens = unit(tokens)
        what, where = (questions @ self.to_query).tensor_split([_KEYS], dim=1)
        weights = (torch.einsum("npk,nk->np", tokens @ self.to_key, what) + where).softmax(dim=1)
        return unit(torch.einsum("np,npd->nd", weights, tokens) @ self.reduction)
