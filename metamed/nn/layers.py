"""Layers that several learners share."""

import torch
from torch import Tensor, nn

HIDDEN = 64


def silent(before: int, after: int) -> nn.Linear:
    """A linear layer that starts at zero, so that an untrained learner keeps what a pretrained encoder knows."""
    layer = nn.Linear(before, after)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def learned_log(start: float | list[float]) -> nn.Parameter:
    """The logarithm of a positive quantity that is learned, such as a temperature, given its starting value."""
    return nn.Parameter(torch.tensor(start).log())


class Cell(nn.Module):
    """An LSTM cell whose input can be projected for a whole sequence at once: the main cost, if it is wide."""

    def __init__(self, width: int, hidden: int = HIDDEN) -> None:
        super().__init__()
        self.project, self.recur = nn.Linear(width, 4 * hidden), nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, inputs: Tensor, state: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """`[..., width]` and `(hidden, cell)` to the next `(hidden, cell)`."""
        return self.step(self.project(inputs), state)

    def step(self, projected: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        hidden, cell = state or (torch.zeros_like(projected[..., : self.recur.in_features]),) * 2
        write, forget, candidate, show = (projected + self.recur(hidden)).chunk(4, dim=-1)
        cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell

    def run(self, sequence: Tensor) -> Tensor:
        """`[n, width]` to the hidden state after each, `[n, HIDDEN]`."""
        state, outputs = None, []
        for projected in self.project(sequence):
            state = self.step(projected, state)
            outputs.append(state[0])
        return torch.stack(outputs)
