"""In float64, the inner gradients that are written out equal autograd's, which `recompute=True` uses throughout."""

import pytest
import torch
from hypothesis import given, strategies
from torch import nn
from toys import blobs, first

import metamed as mm
from metamed.learners.optimization.inner.backprop import is_dense, plain_layers
from tasksets.episode import Episode, Samples


def outcome(network, width, **options):
    """The loss and the meta-gradients, on soft labels whose classes are of unequal size."""
    torch.manual_seed(0)
    learner = mm.MAML(network(), inner_steps=3, inner_lr=0.3, **options).setup(blobs(width=width)).double().train()
    nn.init.normal_(learner.shared)
    sides = [Samples(torch.randn(5, width).double(), (3 * torch.randn(5, 3)).double().softmax(dim=1)) for _ in range(2)]
    loss = learner.loss(Episode(*sides))
    trained = [each for each in learner.parameters() if each.requires_grad]
    return loss, torch.autograd.grad(loss, trained, materialize_grads=True)


def assert_as_autograd(network, width=12, **options):
    quick, plain = (outcome(network, width, recompute=recompute, **options) for recompute in (False, True))
    torch.testing.assert_close(quick, plain, rtol=1e-9, atol=1e-11)


@given(
    strategies.sampled_from([4, 12]),
    strategies.lists(strategies.tuples(*[strategies.booleans()] * 3), min_size=1, max_size=3),
    strategies.fixed_dictionaries(
        {
            "first_order": strategies.booleans(),
            "multi_step": strategies.booleans(),
            "head": strategies.sampled_from(["scaled", "shared", "prototypes"]),
            "step_sizes": strategies.sampled_from(["fixed", "layer", "element"]),
            "adapts": strategies.sampled_from(["*", "*weight"]),
        }
    ),
)
def test_any_dense_network(width, blocks, options):
    def network():
        layers, relu = nn.Sequential(), nn.ReLU()
        for place, (bias, bends, trains) in enumerate(blocks, start=1):
            linear = nn.Linear(7 if layers else width, 7, bias).requires_grad_(trains or place == len(blocks))
            layers.extend([linear, relu] if bends else [linear])
        assert is_dense(plain_layers(mm.Network(layers), torch.ones(1, width)))
        return layers

    assert_as_autograd(network, width, **options)


class Doubling(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers.extend([nn.ReLU(), layers[0]]),
        lambda layers: layers.insert(0, Doubling(12, 12)),
        lambda layers: layers.insert(0, nn.ReLU()),
        lambda layers: layers.register_forward_pre_hook(lambda _, inputs: inputs[0].exp()),
        lambda layers: layers[2].register_forward_hook(lambda *arguments: arguments[2].sin()),
        lambda layers: setattr(layers[1], "forward", torch.tanh),
        lambda layers: nn.utils.parametrizations.weight_norm(layers[0]),
    ],
)
def test_layers_that_are_not_what_they_seem(change):
    def network():
        change(layers := nn.Sequential(nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 12)))
        return layers

    assert_as_autograd(network)


@pytest.mark.parametrize("width", [5, 40])
def test_inputs_of_another_width_are_refused_by_name(width):
    learner = mm.train(blobs(), mm.MAML(nn.Sequential(nn.Linear(8, 6), nn.ReLU())), steps=1, validate=False)
    with pytest.raises(mm.InputError, match=str(width)):
        mm.adapt(first(blobs(width=width, seed=1), 2)[0], learner)
