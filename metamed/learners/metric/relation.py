import torch
from torch import Tensor, nn

from metamed.core.algebra import class_means, cosines
from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.layers import HIDDEN, silent
from tasksets.episode import Samples


@register("relation")
class RelationNet(Learner):
    """A small network scores how a query relates to each class's pooled examples (Sung et al., 2018).

    Departures: it compares vectors rather than feature maps, pools by the mean so that shots may be unequal, and is
    trained by cross-entropy. Its output is added to a scaled cosine, since a handful of training classes cannot teach
    a comparison from nothing.
    """

    lr = 1e-3

    def build(self, width: int) -> None:
        self.project = nn.Linear(width, HIDDEN)
        self.relate = nn.Sequential(nn.Linear(2 * HIDDEN, HIDDEN), nn.ReLU(), silent(HIDDEN, 1))
        self.log_scale = nn.Parameter(torch.tensor(10.0).log())

    def adapt(self, support: Samples) -> State:
        return {"classes": class_means(self.encoder(support.inputs), support.y)}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        queries, classes = self.project(features)[:, None], self.project(state["classes"])[None]
        pairs = torch.cat([queries * classes, (queries - classes).square()], dim=2)
        return self.log_scale.exp() * cosines(features, state["classes"]) + self.relate(pairs)[..., 0]
