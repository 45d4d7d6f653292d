from typing import Any

import torch
from torch import Tensor, nn

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import class_means, squared_distances
from metamed.nn.layers import HIDDEN, learned_log, silent
from tasksets.episode import Episode, Samples


@register("feat")
class FEAT(Learner):
    """Prototypes attend to each other, and so move apart as the task needs (Ye et al., 2020).

    Departures: the attention is narrower than the features, and is projected back by a layer that starts at zero; its
    layer norm comes before it, so that prototypes keep the queries' scale; and the temperature is learned.

    Args:
        contrast: The weight of the second loss, by which each class's examples, having attended to each other, must
            stay nearest to their own mean.
    """

    traits = Traits(keeps_examples=False, reads_vectors=True, deterministic=True, stackable=True, builds_early=True)
    lr = 1e-3

    def __init__(self, encoder: EncoderLike = None, *, contrast: float = 0.1) -> None:
        super().__init__(encoder)
        self.contrast = contrast

    def build(self, width: int) -> None:
        self.project, self.out = nn.Linear(width, 3 * HIDDEN, bias=False), silent(HIDDEN, width)
        self.log_scale = learned_log(0.2)

    def attended(self, vectors: Tensor, bias: Tensor | float = 0.0) -> Tensor:
        """`[n, d]` after one head of self-attention, with `bias [n, n]` on its logits."""
        query, key, value = self.project(nn.functional.layer_norm(vectors, vectors.shape[1:])).chunk(3, dim=1)
        return vectors + self.out((query @ key.T / HIDDEN**0.5 + bias).softmax(dim=1) @ value) / vectors.shape[1] ** 0.5

    def adapt(self, support: Samples) -> State:
        return {"prototypes": self.attended(class_means(self.encoder(support.inputs), support.y))}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        return self._scores(self.encoder(inputs), state["prototypes"])

    def loss(self, episode: Episode[Any]) -> Tensor:
        support, query = self.prepare(episode)
        examples, queries, y = self.encoder(support.inputs), self.encoder(query.inputs), torch.cat([support.y, query.y])
        loss = self.target.loss(self._scores(queries, self.attended(class_means(examples, support.y))), query.y)
        moved = self.attended(torch.cat([examples, queries]), (y @ y.T).clamp(min=1e-30).log())
        contrastive = self.target.loss(self._scores(moved, class_means(moved, y)), y)
        return loss + self.contrast * self.logged("contrastive", contrastive)

    def _scores(self, vectors: Tensor, prototypes: Tensor) -> Tensor:
        return -self.log_scale.exp() * squared_distances(vectors, prototypes)
