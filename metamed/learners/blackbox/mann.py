import torch
from torch import Tensor, nn

from metamed.core.algebra import attend_to_classes, cosines, unit
from metamed.core.registry import register
from metamed.learners.base import Learner, State
from metamed.learners.layers import HIDDEN, Cell, silent
from tasksets.episode import Samples


@register("mann")
class MANN(Learner):
    """An LSTM controller writes each example into an external memory, and reads it by content (Santoro et al., 2016).

    As in the paper's least-recently-used access, a learned gate shares each write between an unused slot and the slots
    just read. Departures: labels sit beside the keys in memory rather than passing through the controller, which
    allows any number of classes; the memory has a slot per example; a key is the features plus the controller's
    correction; and queries read without writing, so that they cannot affect each other.
    """

    lr, most_examples = 1e-3, 250

    def build(self, width: int) -> None:
        self.controller, self.feedback = Cell(width), nn.Linear(HIDDEN, 4 * HIDDEN, bias=False)
        self.to_key, self.to_gate, self.to_sharpness = silent(HIDDEN, width), silent(HIDDEN, 1), silent(HIDDEN, 1)

    def adapt(self, support: Samples) -> State:
        features, y = self.encoder(support.inputs), support.y
        same_class, unused = y @ y.T, torch.eye(len(y), dtype=y.dtype, device=y.device)
        # The memory is kept as `mixture @ keys`, so that a write costs no more for wide features.
        mixture, keys, notes = torch.zeros_like(unused), [], []
        read, state = features.new_zeros(HIDDEN), None
        for step, projected in enumerate(self.controller.project(features)):
            state = self.controller.step(projected + self.feedback(read), state)
            keys.append(unit(features[step] + self.to_key(state[0])))
            notes.append(state[0])
            written = mixture[:, : step + 1]
            matches = written @ (torch.stack(keys) @ keys[-1]) / written.sum(dim=1).clamp(min=1e-6)
            reading = (self._sharpness(state[0]) * matches).softmax(dim=0)
            read = reading @ written @ torch.stack(notes)
            # Only slots of the example's own class are refreshed, so that every slot keeps one label.
            gate = self.to_gate(state[0]).sigmoid()
            weights = gate * reading * same_class[step] * written.any(dim=1) + (1 - gate) * unused[step]
            mixture = mixture + torch.outer(weights, unused[step])
        assert state is not None
        return {"memory": mixture @ torch.stack(keys), "y": y, "hidden": state[0], "cell": state[1], "read": read}

    def score(self, state: State, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs)
        projected = self.controller.project(features) + self.feedback(state["read"])
        hidden, _ = self.controller.step(projected, (state["hidden"], state["cell"]))
        matches = cosines(features + self.to_key(hidden), state["memory"])
        return attend_to_classes(self._sharpness(hidden) * matches, state["y"])

    def _sharpness(self, hidden: Tensor) -> Tensor:
        return 20 * self.to_sharpness(hidden).sigmoid()
