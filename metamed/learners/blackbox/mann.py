import torch
from torch import Tensor

from metamed.core.registry import register
from metamed.learners.base import State
from metamed.learners.blackbox.base import WIDTH, InContext, Recall, among_others, shares, stacked
from metamed.learners.traits import Traits
from metamed.nn.layers import Cell, silent


@register("mann")
class MANN(InContext):
    """An LSTM controller reads and writes an external memory, which is addressed by content (Santoro et al., 2016).

    Every example has a slot. For each in turn, the controller gets its label and what the other slots recall of it,
    and writes to its slot and to those just read. Departures: one controller runs for each class, with shared weights,
    which allows any number of classes; the keys are the encoder's vectors; and queries read without writing, so that
    they cannot affect each other.
    """

    traits = Traits(reads_vectors=True, deterministic=True, builds_early=True)
    most_examples = 250

    def build(self, width: int) -> None:
        self.controller, self.to_writes, self.recall = Cell(4, WIDTH), silent(WIDTH + 2, 4), Recall()

    def read(self, examples: Tensor, y: Tensor) -> State:
        similarities, own = among_others(examples @ examples.mT), shares(y)
        slots, written, state = torch.eye(y.shape[-2]).to(y), y.new_zeros(*y.shape, 2), None
        for step, slot in enumerate(slots):
            near, label = similarities[..., step, None, :], y[..., step, None, :]
            recalled = self.recall(near, Recall.values(y, written)).softmax(dim=-1)
            state = self.controller(stacked(label, recalled, 4 * near @ own, own[..., step, None, :]), state)
            to_own, to_read = self.to_writes(torch.cat([state[0], stacked(label, recalled)], dim=-1)).chunk(2, dim=-1)
            just_read = (10 * near).softmax(dim=-1).mT[..., None]
            written = written + slot[:, None, None] * to_own + just_read * to_read
        return {"keys": examples, "values": Recall.values(y, written)}

    def answer(self, state: State, queries: Tensor) -> Tensor:
        return self.recall(queries @ state["keys"].mT, state["values"])
