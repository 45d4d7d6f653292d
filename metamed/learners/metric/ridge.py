import torch
from torch import Tensor, nn

from metamed.core.algebra import ridge
from metamed.core.registry import register
from metamed.learners.base import Learner, State
from tasksets.episode import Samples


@register("ridge")
class Ridge(Learner):
    """Ridge regression onto the labels, solved in closed form and differentiated through (Bertinetto et al., 2019).

    Departures: classes weigh equally, the intercept is free, and the learned penalty is relative to the variance of
    the support set's features.
    """

    sparse_labels = True

    @property
    def regresses(self) -> bool:
        return True

    def build(self, width: int) -> None:
        self.log_penalty = nn.Parameter(torch.tensor(0.5).log())
        self.log_scale = nn.Parameter(torch.tensor(0.0))

    def adapt(self, support: Samples) -> State:
        features, weights = self.encoder(support.inputs), self.target.weights(support.y)
        weight, bias = ridge(features, self.target.least_squares_y(support.y), weights, self.log_penalty.exp())
        return {"weight": weight, "bias": bias}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self.log_scale.exp() * (self.encoder(inputs) @ state["weight"] + state["bias"])
