"""Choosing cases by a policy that has learned what a label is worth (Konyushkova et al., 2017).

In episodes whose labels are all known, one can see how much each further label would have lowered the error. A forest
learns to predict that from what is known before asking. As in the paper, the episodes are synthetic. Departure: the
classifier is a ridge regression, seen as a Gaussian process, so that one more label is an update in closed form.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from metamed.core.randomness import PrivateDraws
from metamed.learners.blackbox.synthetic import synthetic_tasks
from metamed.nn.functional import cosines
from tasksets.inputs.base import Rows

NOISE = 0.5
MOST_CANDIDATES = 600
_EPISODES = 300
_POOL = 100
_MOST_SHOTS = 10


class Belief(NamedTuple):
    """A regression's `scores [n, classes]` for some cases, and their `covariance [n, n]`."""

    scores: Tensor
    covariance: Tensor
    shots: Tensor

    @classmethod
    def of(cls, vectors: Tensor, y: Tensor) -> "Belief":
        """For all but the last `len(y)` vectors, which are the examples."""
        centred = vectors - vectors.mean(dim=0)
        count = len(vectors) - len(y)
        kernel = cosines(centred, centred)
        shots = y.sum(dim=0)
        gains = torch.linalg.solve(kernel[count:, count:] + NOISE * torch.eye(len(y)), kernel[count:, :count]).T
        return cls(gains @ (y - 1 / len(shots)), kernel[:count, :count] - gains @ kernel[count:, :count], shots)

    @property
    def moves(self) -> Tensor:
        """`[asked, n]`: how far each case's scores follow the error of another that is asked about."""
        return (self.covariance / (self.covariance.diagonal() + NOISE)[:, None]).fill_diagonal_(0)

    def after_asking(self, case: int) -> "Belief":
        """The answer is not yet known, so the scores stay."""
        column = self.covariance[case]
        return self._replace(covariance=self.covariance - column.outer(column) / (column[case] + NOISE))

    def features(self) -> Tensor:
        """`[n, 8]`: what the policy knows of each case. All but the last are ranks among the cases, from 0 to 1."""
        top = self.scores.topk(2, dim=1)
        best, second = top.values.T
        lead = best - second
        guess = top.indices[:, 0]
        reach = self.moves.square()
        doubt = 1 - _ranks(lead)
        crowd = guess.bincount(minlength=len(self.shots))[guess]
        of_case = lead, best, self.covariance.diagonal(), reach.sum(dim=1), reach @ doubt.to(reach) ** 2
        columns = map(_ranks, (*of_case, self.shots[guess], crowd))
        return torch.stack([*columns, self.shots.mean().expand(len(lead))], dim=1)

    def worth(self, y: Tensor) -> Tensor:
        """`[n]`: by how much each case's label, from `y [n, classes]`, would raise the others' balanced accuracy."""
        errors = y - 1 / y.shape[1] - self.scores
        after = self.scores + self.moves[..., None] * errors[:, None]
        then, now = ((each.argmax(dim=-1) == y.argmax(dim=1)).float() for each in (after, self.scores))
        return (then - now) @ (y / y.sum(dim=0).clamp(min=1)).sum(dim=1) / y.shape[1]


def _ranks(values: Tensor) -> Tensor:
    return torch.searchsorted(values.sort().values, values.contiguous()) / len(values)


@cache
def learned_forest() -> Any:
    """It takes about a second, and is the same each time."""
    from sklearn.ensemble import ExtraTreesRegressor

    known = []
    gained = []
    with PrivateDraws(0):
        for _ in range(_EPISODES):
            ways = int(torch.randint(2, 8, ()))
            shown = int(ways * _MOST_SHOTS ** torch.rand(()))
            (vectors,), (y,) = synthetic_tasks(1, ways, 3 * (shown + _POOL))
            chances = y[ways:] @ (0.5 * torch.randn(ways)).exp()  # Classes are unequally common.
            rows = torch.cat([ways + chances.multinomial(_POOL + shown - ways), torch.arange(ways)])
            belief = Belief.of(vectors[rows], y[rows[_POOL:]])
            known.append(belief.features())
            gained.append(functional.normalize((worth := belief.worth(y[rows[:_POOL]])) - worth.mean(), dim=0))
    forest = ExtraTreesRegressor(20, min_samples_leaf=100, random_state=0)
    return forest.fit(torch.cat(known).numpy(), torch.cat(gained).numpy())


def by_policy(vectors: Tensor, y: Tensor, patients: Rows, asked: Rows, count: int) -> list[int]:
    """As `covering`. `vectors` has the candidates, then the cases asked about already, then the examples of `y`."""
    belief = Belief.of(vectors.cpu().float(), y)
    size = len(patients)
    for case in range(size, len(belief.scores)):
        belief = belief.after_asking(case)
    belief = Belief(belief.scores[:size], belief.covariance[:size, :size], belief.shots)
    turns = asked[patients].astype(float)
    chosen = list[int]()
    for _ in range(min(count, size)):
        expected = learned_forest().predict(belief.features().numpy())
        chosen.append(best := int(np.where(turns == turns.min(), expected, -np.inf).argmax()))
        belief = belief.after_asking(best)
        turns = turns + (patients == patients[best])
        turns[best] = np.inf
    return chosen
