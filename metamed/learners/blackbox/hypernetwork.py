import torch
from torch import Tensor, nn

from metamed.core.algebra import class_means, unit
from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.layers import HIDDEN, silent
from tasksets.episode import Samples


@register("hypernetwork")
class HyperNetwork(Learner):
    """A set encoder reads the support set, modulates the features and writes the classifier (CNAPs; Requeima et al.,
    2019).

    Departures: the scale and shift apply to the encoder's output, not to each of its layers, so that any encoder
    serves; and the classifier works on directions, with a learned scale.
    """

    lr = 1e-3

    def build(self, width: int) -> None:
        self.summarise = nn.Sequential(nn.Linear(width, HIDDEN), nn.ELU(), nn.Linear(HIDDEN, HIDDEN), nn.ELU())
        self.to_modulation = silent(HIDDEN, 2 * width)
        self.to_classifier = nn.Sequential(nn.Linear(2 * HIDDEN, HIDDEN), nn.ELU(), silent(HIDDEN, width + 1))
        self.log_scale = nn.Parameter(torch.tensor(10.0).log())

    def adapt(self, support: Samples) -> State:
        features = self.encoder(support.inputs)
        classes = class_means(self.summarise(features), support.y)
        task = classes.mean(dim=0)
        gain, shift = self.to_modulation(task).chunk(2)
        written = self.to_classifier(torch.cat([classes, task.expand_as(classes)], dim=1))
        weight = class_means(features * (1 + gain) + shift, support.y) + written[:, :-1]
        return {"gain": gain, "shift": shift, "weight": unit(weight), "bias": written[:, -1]}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = unit(self.encoder(inputs) * (1 + state["gain"]) + state["shift"])
        return self.log_scale.exp() * features @ state["weight"].T + state["bias"]
