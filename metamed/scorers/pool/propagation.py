import torch
from torch import Tensor
from torch.nn import functional

from metamed.nn.functional import cosines
from metamed.scorers.pool.steps import highest

_NEIGHBOURS = 7
_REACH = 0.7  # The share that each further step along the graph passes on.


def propagation(vectors: Tensor, y: Tensor) -> Tensor:
    """Labels spread along a graph that joins each input to its nearest ones (Zhou et al., 2004).

    Departures: an edge weighs its cosine, and every class starts with the same amount, whatever its shots.
    """
    similarities = cosines(vectors, vectors).fill_diagonal_(-2)
    edges = (highest(similarities, _NEIGHBOURS) * similarities.clamp(min=1e-6)).fill_diagonal_(0)
    edges = edges + edges.T
    scales = edges.sum(dim=1).rsqrt()
    system = torch.eye(len(edges)).to(edges) - _REACH * scales[:, None] * edges * scales
    sources = functional.pad(y / y.sum(dim=0), (0, 0, 0, len(edges) - len(y)))
    return torch.linalg.solve(system, sources)[len(y) :].clamp(min=0)
