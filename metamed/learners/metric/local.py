import torch
from torch import Tensor
from torch.nn import functional

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import cosines, unit
from metamed.nn.layers import learned_log
from tasksets.common.errors import InputError
from tasksets.episode import Samples


@register("local")
class LocalPrototypes(Learner):
    """A class has several prototypes, each of one of its parts, and a query attends to the nearest (ALPNet; Ouyang et
    al., 2020). One prototype cannot stand for all of a scan's background.

    Departure: the parts are clusters of the class's vectors (Liu et al., 2020) and not windows of a grid, so it takes
    any input. The dense encoder's vectors hold their position, which makes the clusters local.

    Args:
        parts: The most prototypes of a class.
    """

    traits = Traits(reads_vectors=True, deterministic=True, stackable=True, builds_early=True)

    def __init__(self, encoder: EncoderLike = None, *, parts: int = 64) -> None:
        super().__init__(encoder)
        if parts < 1:
            raise InputError("parts is a number of prototypes, and must be at least 1.")
        self.parts = parts

    def build(self, width: int) -> None:
        self.log_scale = learned_log(20.0)

    def adapt(self, support: Samples) -> State:
        features, parts = unit(self.encoder(support.inputs)), min(self.parts, len(support.y))
        # k-means within each class, from examples evenly spaced among its own.
        shares = support.y.T / support.y.sum(dim=0)[:, None]
        steps = (torch.arange(parts).to(shares) + 0.5) / parts
        first = (shares.cumsum(dim=1)[:, None] < steps[:, None]).sum(dim=2).clamp(max=len(features) - 1)
        prototypes = start = features[first]  # [classes, parts, d]
        for _ in range(3):
            nearest = (prototypes @ features.T).argmax(dim=1)
            members = (nearest[:, None] == torch.arange(parts, device=nearest.device)[:, None]) * support.y.T[:, None]
            prototypes = unit(members @ features + 1e-3 * start)
        # With soft labels, a part counts for as much as its members belong to the class.
        belonging = (members * support.y.T[:, None]).sum(dim=2) + 1e-6 * support.y.T.gather(1, first)
        return {"prototypes": prototypes, "bias": (belonging / (members.sum(dim=2) + 1e-6) + 1e-6).log()}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        prototypes = state["prototypes"]
        alike = self.log_scale.exp() * cosines(self.encoder(inputs), prototypes.flatten(0, 1))
        alike = alike.unflatten(1, prototypes.shape[:2]) + state["bias"]
        return (functional.softmax(alike, dim=2) * alike).sum(dim=2)
