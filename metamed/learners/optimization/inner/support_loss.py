"""What the inner loop descends on, computed with no work done twice. Every shortcut here is exact."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from metamed.learners.optimization.inner.backprop import is_dense, plain_layers, through_head, through_layers
from metamed.learners.optimization.inner.derivatives import Parameters, PullBack, linearised
from metamed.learners.optimization.inner.functional import call, twice_differentiable
from metamed.learners.optimization.inner.rules import GradientDescent
from metamed.learners.optimization.inner.span import Span
from metamed.nn.whitening import Whitening
from metamed.storage import under
from metamed.targets import Classes, Target
from tasksets.episode import Samples

if TYPE_CHECKING:
    from metamed.learners.optimization.maml import MAML

_WEIGHTS = "encoder.whitening.log_weights"


def linear(features: Tensor, head: Tensor) -> Tensor:
    """`[n, d]` and a head `[outputs, d + 1]`, whose last column is the bias, to `[n, outputs]`."""
    return torch.addmm(head[:, -1], features, head[:, :-1].T)


class SupportLoss:
    """The support set's loss, as a function of the adapted parameters.

    Attributes:
        span: The inputs and starting parameters that the steps work on.
        start: The examples' vectors before any step, where they are needed.
        takes_steps: Whether `step` stands in for the rule's own step.
    """

    def __init__(self, learner: "MAML", support: Samples, steps: int, second_order: bool) -> None:
        self._learner, self._y, self._second_order, body = learner, support.y, second_order, learner.body()
        # Not a method: keeping a bound one would make a cycle, which would hold the graph.
        self._of_features = partial(_loss_of, learner.target, support.y)
        self._scores = _hoisted(learner.encoder, support.inputs) if list(body) == [_WEIGHTS] else None
        self.takes_steps = bool(body) and not self._scores and not learner.inner_optimizer and not learner.recompute
        self._layers = plain_layers(learner.encoder, support.inputs)
        isotropic = self.takes_steps and learner.step_sizes != "element" and not learner.transform
        self.span = Span(self._layers, support.inputs, body, isotropic)
        prototypes, softmax = learner.head == "prototypes", type(learner.target).loss is Classes.loss
        if self.takes_steps:
            assert isinstance(learner.rule, GradientDescent)
            self._rule = learner.rule
            if softmax:
                weights = learner.target.weights(self._y) * (self._rule.gain / len(self._y))
                self._head_changes = through_head(self._y * weights[:, None])
            else:
                self._head_changes = partial(self._rule.changes, self._of_features)
            # A softmax ignores what all classes share, so through a shared head the encoder's first gradient is zero.
            self._first_move = int(softmax and steps > 1 and not learner.transform and not prototypes)
            with torch.set_grad_enabled(second_order or (torch.is_grad_enabled() and prototypes)):
                self.start, self._pull_back = self._linearised(self.span.body)
        elif not body or prototypes:
            self.start = call(learner.encoder, {}, support.inputs)

    def __call__(self, parameters: Parameters) -> Tensor:
        if self._scores:
            return self._learner.target.loss(self._scores(parameters[_WEIGHTS], parameters["head"]), self._y)
        features = self._encode(parameters) if self.span.body else self.start
        return self._of_features({"features": features, "head": parameters["head"]})

    def step(self, parameters: Parameters, number: int) -> Parameters:
        """Until the encoder has moved, one pass through it serves all steps and the prototypes."""
        with torch.set_grad_enabled(self._second_order):
            features, pull_back = self.start, self._pull_back
            if number > self._first_move:
                features, pull_back = self._linearised({name: parameters[name] for name in self.span.body})
            changes = self._head_changes({"features": features, "head": parameters["head"]})
            changes |= pull_back(changes["features"]) if number >= self._first_move else {}
        return self._rule.moved(parameters, changes, number)

    def _linearised(self, body: Parameters) -> tuple[Tensor, PullBack]:
        acting = self.span.acting(body)
        if is_dense(self._layers):
            return through_layers(self._layers, None if self.span.used else self.span.inputs, acting)
        return linearised(self._encode, acting)

    def _encode(self, parameters: Parameters) -> Tensor:
        with twice_differentiable(self._learner.encoder) if self._second_order else nullcontext():
            return call(self._learner.encoder, under("encoder.", parameters), self.span.inputs)


def _loss_of(target: Target, y: Tensor, given: Parameters) -> Tensor:
    return target.loss(linear(given["features"], given["head"]), y)


def _hoisted(encoder: nn.Module, inputs: Tensor) -> Callable[[Tensor, Tensor], Tensor] | None:
    """The inputs' scores as a function of the parts' log weights and a head, if the encoder is `whitening_first`.

    The whitening's large products are then done once, and a step weighs the head in place of the vectors.
    """
    whitening = getattr(encoder, "whitening", None)
    if type(whitening) is not Whitening or not hasattr(encoder.forward, "whitening_first"):
        return None
    whole = call(encoder, {"whitening.log_weights": torch.zeros_like(whitening.log_weights)}, inputs)
    owners = torch.repeat_interleave(torch.tensor(whitening.parts)).to(inputs.device)
    vectors, rest = whole.tensor_split([len(owners)], dim=1)
    squares = torch.stack([part.sum(dim=1) for part in vectors.square().split(whitening.parts, dim=1)], dim=1)
    shares = squares / squares.sum(dim=1, keepdim=True).clamp(min=1e-12)

    def scores(log_weights: Tensor, head: Tensor) -> Tensor:
        weights, (slopes, others) = log_weights.exp(), head.tensor_split([len(owners)], dim=1)
        by_row = (shares @ (weights * weights)[:, None]).clamp(min=1e-12).rsqrt()
        return (slopes * weights.index_select(0, owners) @ vectors.T).T * by_row + linear(rest, others)

    return scores
