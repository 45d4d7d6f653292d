import torch
from torch import Tensor

from metamed.nn.functional import cosines
from metamed.scorers.pool.steps import shared_out

_ROUNDS = 3
_PULL = 8.0  # How many examples' worth of the pool moves each centre.


def soft_kmeans(vectors: Tensor, y: Tensor) -> Tensor:
    """Each class's centre moves towards the inputs near it, which are then assigned anew (Ren et al., 2018).

    Departures: nearness is the cosine, standardised over the pool, so that an input far from every centre joins none;
    and an input's own part in a centre is left out, or in many dimensions it would stay wherever it first fell.
    """
    similarities = cosines(vectors, vectors).fill_diagonal_(0)[len(y) :]
    affinities = y.new_zeros(len(similarities), y.shape[1])
    for _ in range(_ROUNDS):
        members = torch.cat([y, shared_out(affinities, _PULL)])
        nearness = similarities @ (members / members.sum(dim=0))
        affinities = (nearness / nearness.std(dim=0, correction=0).clamp(min=1e-6)).softmax(dim=0)
    return affinities
