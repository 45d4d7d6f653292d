"""Pooling a frozen network's patch tokens by attention that episodes have learned. `training/pooling.py` teaches it."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts
from metamed.backbones.encode import Inputs, packed
from metamed.backbones.layout import Layout, Part
from metamed.backbones.networks import digest_of
from metamed.nn.fitted import Fitted
from metamed.nn.whitening import Whitening
from tasksets.common.errors import InputError
from tasksets.common.views import View

_RANK, _HIDDEN, _COVARIED = 192, 128, 48
_CENTRE_PRIORS = (0.0, 0.0, 2.0, 8.0)  # One a head: how strongly it starts by favouring the picture's middle.
_SHRINKAGE, _ROOT_STEPS = 0.01, 8
_PICTURES_A_BATCH = 8
LEARNED = ("hidden", "bias", "attention", "centre", "projection")


class TokenPooling(Fitted):
    """From tokens `[n, h, w, width]` to three vectors a picture. Until it is `taught`, it adds nothing.

    Tokens are reduced to their principal directions, and pass through one layer, from which four heads attend.

    1. The mean and the spread of that layer's outputs under each head.
    2. The square root of the covariance of a learned projection of the tokens, under the heads' mean attention
       (Li et al., 2018).
    3. The same of how each token differs from its neighbours, which describes texture.

    `facts["weights"]` says how much each counts beside the encoder's fixed vectors.
    """

    basis: Tensor  # [width, rank]
    offset: Tensor
    relevance: Tensor  # [h * w]: the log of how much classes differ at each position, where attention starts from.

    def __init__(self, tokens: Part) -> None:
        super().__init__("basis", "offset", "relevance", *LEARNED)
        self.grid, self.rank = tokens.shape[:2], min(_RANK, tokens.shape[2])
        self.covaried = min(_COVARIED, self.rank)
        self.widths = [2 * len(_CENTRE_PRIORS) * _HIDDEN, *[self.covaried * (self.covaried + 1) // 2] * 2]
        self.whitenings = nn.ModuleList(Whitening([each], _SHRINKAGE) for each in self.widths).requires_grad_(False)

    @property
    def taught(self) -> bool:
        return "weights" in self.facts

    @property
    def radii(self) -> Tensor:
        """Each position's squared distance from the middle, `[h * w]`, where an edge is at 1."""
        down, across = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in self.grid)
        return (down[:, None].square() + across.square()).flatten()

    def start(self, tokens: Tensor, relevance: Tensor) -> None:
        """Find the principal directions of some tokens `[m, width]`, and draw the starting weights."""
        self.relevance = relevance.to(self.basis)
        centre, spread = tokens.mean(dim=0), tokens.std(dim=0).clamp(min=1e-6)
        variances, directions = torch.linalg.eigh(((tokens - centre) / spread).T.cov())
        size = variances[-self.rank :].mean().clamp(min=1e-12).sqrt() / 2
        self.basis = (directions.flip(1)[:, : self.rank] / (size * spread[:, None])).to(self.basis)
        self.offset = -centre.to(self.basis) @ self.basis
        layer = nn.Linear(self.rank, _HIDDEN)
        drawn = layer.weight.T, layer.bias, torch.zeros(_HIDDEN, len(_CENTRE_PRIORS)), torch.tensor(_CENTRE_PRIORS)
        self._hold(dict(zip(LEARNED, (*drawn, torch.eye(self.rank, self.covaried)), strict=True)))

    def keep(self, learned: Mapping[str, Tensor], weights: Sequence[float]) -> None:
        """Take what episodes have learned."""
        self._hold(learned)
        self.facts = {"weights": list(weights), "key": digest_of(dict(self.named_buffers(recurse=False)))}

    def _hold(self, learned: Mapping[str, Tensor]) -> None:
        self._buffers.update(
            {name: each.detach().to(self.basis, copy=True).contiguous() for name, each in learned.items()}
        )

    def mute(self) -> None:
        """Give its vectors no weight, for a test on rows whose labels it has seen."""
        self.facts = self.facts | {"weights": [0.0] * len(self.widths)} if self.taught else self.facts

    def reduced(self, tokens: Tensor) -> Tensor:
        """`[n, h, w, width]` to `[n, h * w, rank]`."""
        return tokens.flatten(1, 2).to(self.basis) @ self.basis + self.offset

    def pool(self, tokens: Tensor) -> Tensor:
        """`[n, h, w, width]` to all three vectors, `[n, sum(widths)]`."""
        reduced = self.reduced(tokens)
        *vectors, shares = attend(self._buffers, reduced, self.radii.to(reduced), self.relevance)  # type: ignore[arg-type]
        maps = reduced[..., : self.covaried].transpose(1, 2).unflatten(2, self.grid)
        differences = (maps - neighbourhood_means(maps)).flatten(2).transpose(1, 2)
        return torch.cat([*vectors, _root_of_products(differences, shares)], dim=1)

    def fit(self, pooled: Tensor, labels: Tensor) -> None:
        for whitening, part in zip(self.whitenings, pooled.split(self.widths, dim=1), strict=True):
            whitening.fit(part, labels)  # type: ignore[operator]

    def forward(self, pooled: Tensor) -> list[tuple[float, Tensor]]:
        """Each vector whitened, with its weight."""
        parts = zip(self.facts["weights"], self.whitenings, pooled.split(self.widths, dim=1), strict=True)
        return [(weight, whitening(part)) for weight, whitening, part in parts]


def attend(
    learned: Mapping[str, Tensor], reduced: Tensor, radii: Tensor, relevance: Tensor, steps: int = _ROOT_STEPS
) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens `[n, count, rank]` at squared `radii` to the first two vectors, and the mean attention `[n, 1, count]`.

    The layer sees each token less its picture's mean: how a place differs, whatever the stain or the lighting.
    """
    hidden = reduced @ learned["hidden"]
    hidden = functional.gelu(hidden - hidden.mean(dim=1, keepdim=True) + learned["bias"])
    start = relevance[..., None] - radii[..., None] * learned["centre"]
    attention = (start + hidden @ learned["attention"]).softmax(dim=1).transpose(1, 2)
    mean = attention @ hidden
    spread = (attention @ hidden.square() - mean.square()).clamp(min=1e-5).sqrt()
    shares, projected = attention.mean(dim=1, keepdim=True), reduced @ learned["projection"]
    covariance = _root_of_products(projected - shares @ projected, shares, steps)
    return torch.cat([mean, spread], dim=1).flatten(1), covariance, shares


def neighbourhood_means(maps: Tensor) -> Tensor:
    """Of `[..., h, w]`, over each position and those around it."""
    return functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def _root_of_products(tokens: Tensor, shares: Tensor, steps: int = _ROOT_STEPS) -> Tensor:
    """The upper triangle of the root of the weighted mean outer product of `[n, count, d]`."""
    root = matrix_root(tokens.transpose(1, 2) * shares @ tokens, steps)
    return root.flatten(1)[:, torch.from_numpy(np.flatnonzero(np.triu(np.ones([int(root.shape[-1])] * 2))))]


def matrix_root(matrices: Tensor, steps: int = _ROOT_STEPS) -> Tensor:
    """Of positive semi-definite `[n, d, d]`, by Newton-Schulz iteration: products alone, so it exports."""
    eye = torch.from_numpy(np.eye(int(matrices.shape[-1]))).to(matrices)
    trace = (matrices * eye).sum(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    root, inverse = matrices / trace, eye
    for _ in range(steps):
        step = 1.5 * eye - 0.5 * inverse @ root
        root, inverse = root @ step, step @ inverse
    return root * trace.sqrt()


class PooledTokens(Extractor):
    """A taught pooling of another extractor's cached "tokens". It no longer changes, so its vectors are cached too."""

    def __init__(self, first: Extractor, pooling: TokenPooling) -> None:
        self.first, self.pooling, self.device = first, pooling, pooling.basis.device
        self.key = f"{first.key} {first.layout['tokens'].key} {pooling.facts['key']}"
        self.layout = Layout(learned=Part((sum(pooling.widths),)))

    def load(self, source: Any, row: int) -> Tensor:
        return self._tokens(source, [row], [View()])

    def __call__(self, pieces: Tensor) -> Parts:
        return {"learned": self.pooling.pool(pieces).float().cpu()}

    def run(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Generator[Parts | InputError, None, None]:
        size = _PICTURES_A_BATCH * max(4, torch.get_num_threads())
        for start in range(0, len(rows), size):
            some, own = rows[start : start + size], views[start : start + size]
            try:
                tokens = self._tokens(source, some, own)
            except InputError as error:  # The good inputs are cached by now, so they are quick to take one by one.
                for row, view in zip(some, own, strict=True):
                    yield from self.run(source, [row], [view]) if len(some) > 1 else [InputError(str(error))]
                continue
            for batch in tokens.split(_PICTURES_A_BATCH):
                yield from ({"learned": each} for each in self.compute(batch)["learned"])

    def _tokens(self, source: Any, rows: Sequence[int], views: Sequence[View]) -> Tensor:
        # The fixed vectors are asked for too, so that they stay in memory where there is no disk to hold them.
        part = self.first.layout["tokens"]
        return part.unpack(packed(Inputs(source, np.array(rows)), self.first, views)["tokens"])
