from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import ridge
from tasksets.episode import Samples

_CLEAR = 1.5  # Ratios of variances below this are too noisy to be compared.


@register("ridge")
class Ridge(Learner):
    """Ridge regression onto the labels, solved in closed form and differentiated through (Bertinetto et al., 2019).

    Departures: classes weigh equally, the intercept is free, and the learned penalty is relative to the variance of
    the support set's features. After training across data sets, groups of features that clearly separate the support
    set's classes get more weight: in a new modality, the whole picture may matter, or only its middle.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, stackable=True, builds_early=True)
    sparse_labels = True

    @property
    def regresses(self) -> bool:
        return True

    def build(self, width: int) -> None:
        self.log_penalty = nn.Parameter(torch.tensor(self.encoder.ridge_penalty).log())
        self.log_scale = nn.Parameter(torch.tensor(0.0))

    def adapt(self, support: Samples) -> State:
        features, weights = self.encoder(support.inputs), self.target.weights(support.y)
        scales = _scales(features.detach(), support.y, self.record.metadata.groups)
        features = features if scales is None else features * scales
        weight, bias = ridge(features, self.target.least_squares_y(support.y), weights, self.log_penalty.exp())
        return {"weight": weight if scales is None else weight * scales[:, None], "bias": bias}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self.log_scale.exp() * (self.encoder(inputs) @ state["weight"] + state["bias"])


def _scales(features: Tensor, y: Tensor, groups: Sequence[tuple[int, int]] | None) -> Tensor | None:
    """For each feature, the square of its group's variance between classes over that within, relative to the best.

    `groups` has the width and the group of each run of features. It takes two classes, and a second example of one.
    """
    if not groups or not 1 < y.shape[1] < len(y):
        return None
    (count, classes), centred = y.shape, features - features.mean(dim=0)
    widths, numbers = torch.tensor(groups, device=features.device).T
    members = functional.one_hot(numbers.repeat_interleave(widths)).to(features)
    sizes = y.sum(dim=0).to_dense().clamp(min=1e-6)
    between, total = ((y.T @ centred).square().T / sizes).sum(dim=1) @ members, centred.square().sum(dim=0) @ members
    ratios = between / (total - between).clamp(min=1e-3 * total + 1e-12) * (count - classes) / (classes - 1)
    # A ratio grows with the shots, so beyond five it is taken back to what five would give.
    ratios = (1 + (ratios - 1) * min(1, 5 * classes / count)).clamp(min=_CLEAR)
    return members @ (ratios / ratios.max()).square()
