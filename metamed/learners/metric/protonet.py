from torch import Tensor

from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import class_means, squared_distances
from metamed.nn.layers import learned_log
from tasksets.episode import Samples


@register("protonet")
class ProtoNet(Learner):
    """A class is the mean of its examples' features (Snell et al., 2017).

    Departure: the distances have a learned scale (Oreshkin et al., 2018), which a frozen encoder cannot supply.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, stackable=True, builds_early=True)
    sparse_labels = True

    def build(self, width: int) -> None:
        self.log_scale = learned_log(0.2)

    def adapt(self, support: Samples) -> State:
        return {"prototypes": class_means(self.encoder(support.inputs), support.y)}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return -self.log_scale.exp() * squared_distances(self.encoder(inputs), state["prototypes"])
