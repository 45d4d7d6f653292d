"""Pooling a picture's tokens by their covariance."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class CovariancePooling(nn.Module):
    """The square root of the covariance of projected tokens (Li et al., 2018), under a learned attention.

    At first it projects onto the first `size` features, and attends to all places alike.

    Args:
        width: The length of a token.
        size: The length of a projected token. The output has `size * (size + 1) / 2` numbers.
        hidden: The width of the attention's one hidden layer.

    >>> CovariancePooling(16, size=4)(torch.randn(2, 49, 16)).shape
    torch.Size([2, 10])
    """

    def __init__(self, width: int, size: int = 48, hidden: int = 32) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.eye(width, size))
        self.describe = nn.Linear(width, hidden)
        self.attend = nn.Parameter(torch.zeros(hidden))

    def forward(self, tokens: Tensor, prior: Tensor | float = 0.0, iterations: int = 8) -> Tensor:
        """Tokens `[n, places, width]` to vectors. `prior [places]` is added to the attention's logits."""
        hidden, projected = functional.linear(tokens, self.describe.weight), tokens @ self.projection
        # Less the picture's mean, a token says how its place differs, whatever the stain or the lighting.
        hidden = functional.gelu(hidden - hidden.mean(dim=1, keepdim=True) + self.describe.bias)
        attention = (hidden @ self.attend + prior).softmax(dim=1)[:, None]
        return root_of_products(projected - attention @ projected, attention, iterations)


def squared_radii(height: int, width: int) -> Tensor:
    """The squared distance of each position of a grid from its middle, `[height * width]`. An edge is at 1."""
    down, across = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in (height, width))
    return (down[:, None].square() + across.square()).flatten()


def root_of_products(tokens: Tensor, weights: Tensor, iterations: int = 8) -> Tensor:
    """The upper triangle of the root of the mean outer product of `[n, places, d]`, under `weights [n, 1, places]`."""
    root = matrix_root(tokens.transpose(1, 2) * weights @ tokens, iterations)
    upper = np.flatnonzero(np.triu(np.ones([int(root.shape[-1])] * 2)))
    return root.flatten(1)[:, torch.from_numpy(upper)]


def matrix_root(matrices: Tensor, iterations: int = 8) -> Tensor:
    """The square roots of positive semi-definite matrices `[n, d, d]`.

    Newton-Schulz iteration takes products alone, so it is quick to differentiate and can be exported.
    """
    eye = torch.eye(int(matrices.shape[-1]), device=matrices.device).to(matrices.dtype)
    trace = (matrices * eye).sum(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    root, inverse = matrices / trace, eye
    for _ in range(iterations):
        step = 1.5 * eye - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return root * trace.sqrt()
