"""In float64, every quick path through training gives what the plain one gives."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies
from torch import nn
from toys import GENERAL_LEARNERS, blobs, mlp, same_weights

import metamed as mm
from metamed.core.modules import clone, trained_tensors
from metamed.learners.traits import Traits
from metamed.nn.inner import call, stackable
from metamed.training.gradients import Gradients
from metamed.training.loop import Trainer
from metamed.training.updates import Updates
from tasksets.samplers.choice import usual_episodes
from tasksets.samplers.pools import Pool, choose_rows


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def pictures(channels=1):
    return mm.Cohort.from_arrays(np.random.default_rng(0).random((30, channels, 17, 17)), np.arange(30) % 3)


def ready(learner, cohort):
    torch.manual_seed(0)
    learner.fit_encoder(cohort)
    with torch.no_grad():  # Layers that start at zero or one would hide faults.
        for parameter in learner.double().parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return learner.train()


def outcome(learner, episodes, batch, plain):
    """The path that ran; and the logged terms and the gradients of two steps, and the running statistics."""
    learner, _, _ = clone(learner), random.seed(0), np.random.seed(0)
    if plain:
        learner.traits = Traits()
    updates = Updates([{"params": [each for each in learner.parameters() if each.requires_grad]}], 1)
    found = []
    with Gradients(learner, episodes.draw, updates, batch, 0) as gradients:
        for step in range(2):
            found.append((gradients.compute(step), [each.grad for each in updates.parameters]))
    running = {name: each for name, each in trained_tensors(learner).items() if not each.requires_grad}
    return gradients.path, found, running


def checked_path(learner, cohort, batch=4, device="cpu", episodes=None, **options):
    """The path that training takes, whose results must be the loop's."""
    episodes = episodes or mm.ClassEpisodes(cohort, **{"ways": 3, "shots": 2, "queries": 2} | options)
    learner = ready(learner, cohort).to(device)
    (path, *quick), (_, *plain) = (outcome(learner, episodes, batch, plain) for plain in (False, True))
    torch.testing.assert_close(quick, plain, rtol=1e-8, atol=1e-11)
    assert any(each is not None and each.abs().max() > 1e-4 for _, gradients in plain[0] for each in gradients)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in GENERAL_LEARNERS if mm.LEARNERS[name].traits.stackable])
def test_stacked_episodes_of_every_learner_that_declares_it(name):
    assert checked_path(mm.LEARNERS[name](mlp()), blobs()) == "stacks of 4"


@pytest.mark.parametrize("name", ["maml", "ridge"])
@pytest.mark.parametrize("label_type", ["number", "multilabel"])
def test_stacked_episodes_of_other_labels(name, label_type):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(48, 3)), columns=list("xyz"))
    labels = table.x + table.y if label_type == "number" else ["a", "a|b", "b", "no finding"] * 12
    cohort = mm.Cohort.from_arrays(table.to_numpy("float32"), list(labels), label_type=label_type)
    episodes = usual_episodes(cohort, {"shots": 6, "queries": 6})
    assert checked_path(mm.LEARNERS[name](mlp(3)), cohort, episodes=episodes) == "stacks of 4"


def frozen_norm():
    norm = nn.BatchNorm1d(2).requires_grad_(False)
    norm.running_mean.fill_(0.3)
    return norm


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer",
    [
        *(nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, frozen_norm),
        lambda: nn.ReLU(inplace=True),
        lambda: nn.LayerNorm([2, 4]),
        lambda: nn.BatchNorm1d(2),
    ],
)
def test_second_derivatives_of_the_layers_that_stack(layer):
    network = nn.Sequential(nn.Linear(8, 8), nn.Unflatten(1, (2, 4)), layer(), nn.Flatten())
    assert checked_path(mm.MAML(network, inner_steps=3, multi_step=True, step_sizes="layer"), blobs()) == "stacks of 4"


def pooling():
    layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(2), nn.Conv1d(3, 2, 2), nn.Flatten())


@pytest.mark.slow
@pytest.mark.parametrize("network", [pooling, lambda: mm.Conv4(1, 10), lambda: mm.ResNet12(1, (3, 4))])
def test_a_gpu_stacks_convolutions_too(network, gpu):
    assert checked_path(mm.MAML(network()), pictures(), batch=3, device=gpu) == "stacks of 3"


def test_episodes_of_unequal_shapes():
    assert checked_path(mm.ProtoNet(mlp()), blobs(), batch=12, ways=(2, 3), shots=(1, 2)) == "stacks of 12"


@pytest.mark.slow
def test_an_episode_on_each_core(two_threads):
    assert checked_path(mm.MAML(mm.Conv4(channels=1, width=10)), pictures(), batch=3) == "2 threads"
    assert torch.get_num_threads() == 2


class Sine(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs).sin()


@stackable
class DeclaredSine(Sine):
    pass


class Undeclared(mm.ProtoNet):
    def loss(self, episode):
        return super().loss(episode) * (random.random() + int(episode.support.rows[0]))


class Declared(mm.ProtoNet):
    traits = Traits(stackable=True)


def hooked():
    (network := mlp()).register_forward_hook(lambda *given: given[2] + torch.rand(()))
    return network


@pytest.mark.parametrize(
    ("learner", "path"),
    [
        (lambda: Declared(mlp()), "stacks of 4"),
        (lambda: mm.MAML(DeclaredSine(8, 6)), "stacks of 4"),
        (lambda: mm.MAML(mm.Embeddings([3, 5])), "stacks of 4"),
        (lambda: Undeclared(mlp()), "loop"),
        (lambda: mm.MAML(Sine(8, 6)), "loop"),
        (lambda: mm.ProtoNet(hooked()), "loop"),
        (lambda: mm.ProtoNet(nn.Sequential(mlp(), nn.Dropout(0.3))), "loop"),
        (lambda: mm.ProtoNet(nn.Sequential(mlp(), nn.BatchNorm1d(6))), "loop"),
        (lambda: mm.MAML(mlp(), inner_optimizer="sgd"), "loop"),
    ],
)
def test_the_path_follows_what_is_declared(learner, path):
    assert checked_path(learner(), blobs()) == path


def test_a_stacked_run_logs_its_path_and_resumes_exactly(tmp_path, monkeypatch):
    class Interrupt(mm.Callback):
        def on_step(self, state):
            if state.step == 4:
                raise KeyboardInterrupt

    def train(run, *callbacks):
        return mm.train(blobs(), mm.MAML(mlp()), steps=6, batch=4, validate=False, run=run, callbacks=callbacks)

    monkeypatch.setattr(Trainer, "_next_save", property(lambda _: 0, lambda *_: None), raising=False)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", Interrupt())
    assert same_weights(train(tmp_path / "broken"), train(tmp_path / "whole"))
    assert json.loads((tmp_path / "broken/log.jsonl").read_text().splitlines()[0])["path"] == "stacks of 4"


def derivatives(function, inputs, parameters):
    """The value, its gradients, and the gradients of a function of those."""
    value, wanted = function(inputs), [inputs, *parameters]
    first = torch.autograd.grad(value.sin().sum(), wanted, create_graph=True)
    return value, first, torch.autograd.grad(sum(each.sin().sum() for each in first), wanted, materialize_grads=True)


@pytest.mark.parametrize(("channels", "width"), [(1, 10), (3, 30), (3, 4)])
@pytest.mark.parametrize("scale", [0.7, 0.0, -0.7])
def test_conv4_equals_its_layers_in_their_usual_order(channels, width, scale):
    network = ready(mm.ProtoNet(mm.Conv4(channels, width)), pictures(channels)).encoder
    network.blocks[1][1].weight.data[0] = scale
    blocks = [[nn.Conv2d(block[0].in_channels, width, 3, padding=1, bias=False)] for block in network.blocks]
    plain = nn.Sequential(*(nn.Sequential(*each, nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)) for each in blocks))
    plain.double().load_state_dict(network.blocks.state_dict())
    inputs = torch.rand(4, channels, 17, 17, dtype=torch.float64, requires_grad=True)
    inner = derivatives(lambda x: call(network, {}, x), inputs, list(network.parameters()))
    for mode in (True, False):
        ours = derivatives(network.train(mode), inputs, list(network.parameters()))
        usual = derivatives(lambda x, mode=mode: plain.train(mode)(x).flatten(1), inputs, list(plain.parameters()))
        torch.testing.assert_close([ours, inner if mode else ours], [usual, usual], rtol=1e-7, atol=1e-7)
        torch.testing.assert_close(network.blocks.state_dict(), plain.state_dict(), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), dilation=2, groups=2),
        lambda: nn.Conv2d(4, 2, 3, padding="same", padding_mode="reflect"),
        lambda: nn.LayerNorm(7),
        lambda: nn.ReLU(),
        lambda: nn.ReLU(inplace=True),
    ],
)
def test_the_inner_loops_layers_equal_torchs(layer):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(2, 4, 1), layer()).double()
    inputs = torch.randn(3, 2, 8, 7, dtype=torch.float64, requires_grad=True)
    ways = (network, lambda x: call(network, {}, x))
    torch.testing.assert_close(*(derivatives(way, inputs, list(network.parameters())) for way in ways))


@pytest.mark.parametrize(("network", "width"), [(lambda: mm.Conv4(3, 5), 5), (lambda: mm.ResNet12(3, (2, 3, 4, 6)), 6)])
def test_a_feature_map_is_the_tokens(network, width):
    encoder, inputs = network().eval(), torch.rand(2, 3, 32, 48)
    tokens = encoder.tokens(inputs)
    assert tokens.shape == (2, 6, width) and tokens.requires_grad
    torch.testing.assert_close(encoder(inputs), tokens.mT.flatten(1) if width == 5 else tokens.mean(dim=1))


@given(
    strategies.lists(strategies.tuples(*[strategies.integers(1, 9)] * 2), min_size=2, max_size=4),
    strategies.integers(1, 6),
)
def test_unrelated_rows_are_chosen_as_by_the_search(classes, queries):
    rows = [100 * place + np.arange(shots + spare) for place, (shots, spare) in enumerate(classes)]
    outcomes = []
    for unrelated in (False, True):
        rng, pools = np.random.default_rng(0), [Pool("c", np.c_[each, each, each], unrelated) for each in rows]
        outcomes.append((choose_rows(pools, [shots for shots, _ in classes], queries, rng), rng.random()))
    assert outcomes[0] == outcomes[1]
