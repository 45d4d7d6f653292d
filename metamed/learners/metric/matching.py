import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.encoders.choice import EncoderLike
from metamed.learners.base import Learner, State
from metamed.learners.traits import Traits
from metamed.nn.functional import attend_to_classes, cosines
from metamed.nn.layers import HIDDEN, Cell, learned_log, silent
from tasksets.episode import Samples


@register("matching")
class MatchingNet(Learner):
    """A query takes the labels of the examples that it attends to, by cosine similarity (Vinyals et al., 2016).

    Departures: the cosines have a learned scale, and a class gets its examples' mean attention rather than their sum.
    The full-context LSTMs are narrower than the features, and are projected back by layers that start at zero.

    Args:
        full_context: Embed each example in the light of the whole support set, and let each query read it.
        reads: With `full_context`, how many times a query reads the support set.
    """

    traits = Traits(reads_vectors=True, deterministic=True, stackable=True, builds_early=True)
    most_examples = 2000

    def __init__(self, encoder: EncoderLike = None, *, full_context: bool = False, reads: int = 2) -> None:
        super().__init__(encoder)
        self.full_context, self.reads = full_context, reads

    def build(self, width: int) -> None:
        self.log_scale = learned_log(10.0)
        if self.full_context:
            self.forwards, self.backwards = Cell(width), Cell(width)
            self.reader = Cell(2 * width)
            self.to_example, self.to_query = silent(HIDDEN, width), silent(HIDDEN, width)

    def adapt(self, support: Samples) -> State:
        examples = self.encoder(support.inputs)
        if self.full_context:
            examples = examples + self.to_example(
                self.forwards.run(examples) + self.backwards.run(examples.flip(0)).flip(0)
            )
        return {"examples": examples, "y": support.y}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        queries = features = self.encoder(inputs)
        memory = None
        for _ in range(self.reads if self.full_context else 0):
            read = self._similarities(queries, state).softmax(dim=1) @ state["examples"]
            memory = self.reader(torch.cat([features, read], dim=1), memory)
            queries = features + self.to_query(memory[0])
        return attend_to_classes(self._similarities(queries, state), state["y"])

    def _similarities(self, queries: Tensor, state: State) -> Tensor:
        return self.log_scale.exp() * cosines(queries, state["examples"])
