import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import class_means, squared_distances, unit
from metamed.nn.layers import learned_log
from tasksets.common.errors import InputError
from tasksets.episode import Samples


@register("tim")
class TIM(Learner):
    """Transductive information maximisation (Boudiaf et al., 2020): prototypes move until `support.unlabelled` falls
    clearly into classes of equal size. This is the paper's closed-form solver, TIM-ADM. With nothing unlabelled, it
    is a prototypical network on vectors of length 1.

    Departures: it is trained on episodes, with a learned temperature; and the unlabelled inputs need not be the
    queries. As in the paper, it suits only a pool in which the classes are about equally common.

    Args:
        iterations: Of the solver.
        supervision: The weight of the examples' cross-entropy, the paper's lambda.
        confidence: The weight of the conditional entropy, the paper's alpha.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, stackable=True, builds_early=True)

    def __init__(
        self, encoder: EncoderLike = None, *, iterations: int = 150, supervision: float = 0.1, confidence: float = 0.1
    ) -> None:
        super().__init__(encoder)
        if min(iterations, confidence) < 0 or supervision <= 0:
            raise InputError("iterations and confidence must be at least 0, and supervision above 0.")
        self.iterations, self.supervision, self.confidence = iterations, supervision, confidence

    def build(self, width: int) -> None:
        self.log_scale = learned_log(15 / 2)

    def adapt(self, support: Samples) -> State:
        vectors = unit(self.encoder(support.inputs))
        prototypes, count = class_means(vectors, support.y), len(vectors)
        if support.unlabelled is None or not len(support.unlabelled):
            return {"prototypes": prototypes}
        vectors = torch.cat([vectors, unit(self.encoder(support.unlabelled))])
        weights = vectors.new_full((len(vectors), 1), count / len(support.unlabelled))
        weights[:count] = self.supervision / (1 + self.confidence)
        for _ in range(self.iterations):
            chances = self._scores(vectors, prototypes).softmax(dim=1)
            guesses = chances[count:] ** (1 + self.confidence)
            guesses = guesses * (guesses.sum(dim=0) + 1e-30).rsqrt()  # The paper's equation 6.
            aims = weights * torch.cat([support.y, guesses / guesses.sum(dim=1, keepdim=True)])
            pull = aims - weights * chances  # Equation 7, written as a step.
            prototypes = (
                prototypes + (pull.T @ vectors - pull.sum(dim=0)[:, None] * prototypes) / aims.sum(dim=0)[:, None]
            )
        return {"prototypes": prototypes}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self._scores(unit(self.encoder(inputs)), state["prototypes"])

    def _scores(self, vectors: Tensor, prototypes: Tensor) -> Tensor:
        return -self.log_scale.exp() * squared_distances(vectors, prototypes)
