"""An inner loop on narrower inputs.

A linear layer's gradient is a sum of its inputs. So with few examples, a first layer's weights move only within their
span, and the same steps can be taken in an orthonormal basis of that span.
"""

import torch
from torch import Tensor, nn

from metamed.encoders.network import Network
from metamed.learners.optimization.derivatives import Parameters

_WEIGHT = "encoder.network.0.weight"


class Span:
    """`inputs` and `body` are what the inner loop starts from: the given ones, unless they gain by narrowing.

    Args:
        isotropic: Whether the steps are the same in any basis. Sizes by element, and adaptive optimisers, are not.
    """

    def __init__(self, encoder: nn.Module, inputs: Tensor, body: Parameters, isotropic: bool) -> None:
        self.inputs, self.body, self._weight = inputs, body, None
        if isotropic and _WEIGHT in body and _gains(inputs) and _starts_linear(encoder):
            self._weight, (self._basis, triangle) = body[_WEIGHT], torch.linalg.qr(inputs.T)
            self.inputs, self.body = triangle.T, body | {_WEIGHT: self._weight @ self._basis}

    def widened(self, parameters: Parameters) -> Parameters:
        """The adapted parameters, for inputs of the full width."""
        if self._weight is None:
            return parameters
        return parameters | {_WEIGHT: self._weight + (parameters[_WEIGHT] - self.body[_WEIGHT]) @ self._basis.T}


def _gains(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.ndim == 2 and 2 * len(inputs) <= inputs.shape[1] and not inputs.requires_grad


def _starts_linear(encoder: nn.Module) -> bool:
    """Whether a plain linear layer alone reads the inputs, and nothing else reads its weights."""
    if type(encoder) is not Network or type(layers := encoder.network) is not nn.Sequential:
        return False
    hooked = any(part._forward_hooks or part._forward_pre_hooks for part in (encoder, layers, layers[0]))
    uses = sum(each is layers[0].weight for _, each in encoder.named_parameters(remove_duplicate=False))
    return type(layers[0]) is nn.Linear and uses == 1 and not hooked
