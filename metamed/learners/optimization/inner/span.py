"""An inner loop that never touches wide inputs.

A linear layer's gradient is a sum of its inputs `X`. So a first layer's weights are always `W + C X`, and the steps can
move the coefficients `C`. The layer's outputs are then `X W' + X X' C'`, and the gradient by those is `C`'s change.
"""

import torch
from torch import Tensor

from metamed.learners.optimization.inner.backprop import Layers
from metamed.learners.optimization.inner.derivatives import Parameters

_FIRST = "encoder.network.0."
_WEIGHT = f"{_FIRST}weight"


class Span:
    """`inputs` and `body` are what the inner loop starts from: the given ones, or an identity matrix and `C`.

    Args:
        isotropic: Whether each step is a multiple of the gradient. Sizes by element, for one, are not.
    """

    def __init__(self, layers: Layers, inputs: Tensor, body: Parameters, isotropic: bool) -> None:
        self.inputs, self.body = inputs, body
        self.used = isotropic and next(iter(layers), None) == _FIRST and _WEIGHT in body and _gains(inputs)
        if self.used:
            self._examples, self._weight = inputs, body[_WEIGHT]
            self._gram, self._outputs = inputs @ inputs.T, inputs @ self._weight.T
            self.inputs = torch.eye(len(inputs)).to(inputs)
            self.body = body | {_WEIGHT: torch.zeros_like(self._outputs).T}

    def acting(self, body: Parameters) -> Parameters:
        """The parameters that make of `inputs` what the adapted ones make of the examples."""
        if not self.used:
            return body
        moved = body[_WEIGHT] is not self.body[_WEIGHT]
        return body | {_WEIGHT: (self._outputs + self._gram @ body[_WEIGHT].T if moved else self._outputs).T}

    def widened(self, parameters: Parameters) -> Parameters:
        """The adapted parameters, for any inputs."""
        if not self.used:
            return parameters
        return parameters | {_WEIGHT: self._weight + parameters[_WEIGHT] @ self._examples}


def _gains(inputs: Tensor) -> bool:
    return inputs.is_cpu and 2 * len(inputs) <= inputs.shape[1]
