"""In float64, every quick path through training gives what the plain one gives."""

import random
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from torch import nn
from toys import GENERAL_LEARNERS, blobs, mlp, same_weights

import metamed as mm
from metamed.core.modules import clone, trained_tensors
from metamed.learners.optimization.inner import span, support_loss
from metamed.learners.optimization.inner.functional import call
from metamed.training.gradients import Gradients
from metamed.training.loop import Trainer
from metamed.training.shortcuts import attempts as shortcuts
from metamed.training.updates import Updates
from tasksets.samplers.pools import Pool, choose_rows

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def jobs(monkeypatch):
    """For each call of a loss on a shortcut, how many episodes it took and whether a worker ran it."""
    seen, summed = [], shortcuts.summed_terms

    def watched(learner, episodes):
        terms = summed(learner, episodes)
        seen.append((len(episodes), threading.current_thread() is not threading.main_thread()))
        return terms

    monkeypatch.setattr(shortcuts, "summed_terms", watched)
    return seen


def pictures(channels=1):
    return mm.Cohort.from_arrays(np.random.default_rng(0).random((30, channels, 17, 17)), np.arange(30) % 3)


def updates_of(learner):
    return Updates([{"params": list(learner.parameters())}], 1)


def ready(learner, cohort):
    torch.manual_seed(0)
    learner.fit_encoder(cohort)
    with torch.no_grad():  # Layers that start at zero or one would hide faults.
        for parameter in learner.double().parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return learner.train()


def outcome(learner, episodes, batch, plain):
    """The logged terms, the gradients and the running statistics after two batches."""
    learner, _, _ = clone(learner), random.seed(0), np.random.seed(0)
    with Gradients(learner, episodes.draw, updates_of(learner), batch, 0, plain) as gradients:
        terms = [gradients.add(range(at, at + batch), range(at + batch, at + 2 * batch)) for at in (0, batch)]
    state = trained_tensors(learner).items()
    return terms, {name: each.grad if each.requires_grad else each for name, each in state}


def assert_as_plain(learner, cohort, batch=4, device="cpu", **options):
    episodes = mm.ClassEpisodes(cohort, **{"ways": 3, "shots": 2, "queries": 2} | options)
    learner = ready(learner, cohort).to(device)
    quick, plain = (outcome(learner, episodes, batch, plain) for plain in (False, True))
    torch.testing.assert_close(quick, plain, rtol=1e-8, atol=1e-11)
    assert any(each is not None and each.abs().max() > 1e-4 for each in plain[1].values())


@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_stacked_episodes_of_every_learner(name, jobs):
    options = {"synthetic": 0} if name in ("mann", "transformer", "hypernetwork", "relation") else {}
    assert_as_plain(mm.LEARNERS[name](mlp(), **options), blobs())
    # These read the names of the classes.
    assert jobs == ([] if name in ("logistic", "finetune") else [(4, False)] * 2)


class Functional(nn.Module):
    def forward(self, inputs):
        return nn.functional.layer_norm(inputs, [4], inputs[0, 0], inputs[0, 1])


@pytest.mark.parametrize(
    ("layer", "stacks"),
    [
        (lambda: nn.LayerNorm([2, 4]), True),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True), False),
        (lambda: nn.InstanceNorm1d(2, affine=True), False),
        (Functional, False),
    ],
)
def test_second_derivatives_of_norms_which_vmap_gets_wrong(layer, stacks, jobs):
    network = nn.Sequential(nn.Linear(8, 8), nn.Unflatten(1, (2, 4)), layer(), nn.Flatten())
    assert_as_plain(mm.MAML(network, inner_steps=3), blobs())
    assert jobs or not stacks


def test_stacked_with_support_moments_and_logged_terms(jobs, two_threads):
    network = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.ReLU())
    assert_as_plain(mm.MAML(network, inner_steps=3, multi_step=True, step_sizes="layer"), blobs())
    assert jobs == [(4, True)] * 2


def test_episodes_of_unequal_shapes(jobs):
    assert_as_plain(mm.ProtoNet(mlp()), blobs(), batch=12, ways=(2, 3), shots=(1, 2))
    assert 0 < sum(count for count, _ in jobs) < 24


def test_a_stack_on_each_core(jobs, two_threads, monkeypatch):
    monkeypatch.setitem(shortcuts._MOST_STACKED, "cpu", 1000)
    assert_as_plain(mm.ProtoNet(mlp()), blobs(), batch=6)
    assert jobs == [(3, True)] * 4


def test_an_episode_on_each_core(jobs, two_threads):
    assert_as_plain(mm.MAML(mm.Conv4(channels=1, width=10), inner_steps=2), pictures(), batch=3)
    assert jobs == [(1, True)] * 4 and torch.get_num_threads() == 2


def with_loss(extra):
    class Own(mm.ProtoNet):
        calls = 0

        def loss(self, episode):
            return super().loss(episode) * extra(self, episode)

    return Own(mlp())


def counting(learner, episode):
    learner.calls += 1
    return learner.calls


class Preparing(mm.ProtoNet):
    def prepare(self, episode):
        support, query = super().prepare(episode)
        return mm.Episode(replace(support, inputs=2 * support.inputs), query)


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize(
    "learner",
    [
        lambda: mm.ProtoNet(nn.Sequential(mlp(), nn.Dropout(0.3))),
        lambda: mm.ProtoNet(nn.Sequential(mlp(), nn.BatchNorm1d(6))),
        lambda: mm.MAML(mlp(), inner_steps=2, inner_optimizer="sgd"),
        lambda: with_loss(counting),
        lambda: with_loss(lambda *_: random.random() + np.random.rand()),
        lambda: with_loss(lambda _, episode: int(episode.support.rows[0])),
        lambda: with_loss(lambda _, episode: 1 + ("c1" in episode.support.classes)),
        lambda: with_loss(lambda self, episode: self.prepare(episode).query.inputs.sum().item()),
        lambda: Preparing(mlp()),
    ],
)
def test_what_cannot_take_a_shortcut_gets_the_loop(learner, stacked, two_threads, monkeypatch):
    monkeypatch.setattr(shortcuts, "_SMALL", shortcuts._SMALL * stacked)
    assert_as_plain(learner(), blobs())


def test_a_stacked_run_resumes_exactly(tmp_path, monkeypatch, two_threads):
    def train(run):
        return mm.train(blobs(), mm.MAML(mlp(), inner_steps=2), steps=6, batch=4, validate=False, run=run)

    def close_until_step_3(self):
        self._next_save = 0
        close(self)
        if self.state.step == 3:
            raise KeyboardInterrupt

    unbroken, close = train(None), Trainer._close_step
    monkeypatch.setattr(Trainer, "_close_step", close_until_step_3)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert same_weights(train(tmp_path), unbroken)


@cuda
@pytest.mark.parametrize("network", [mlp, lambda: mm.Conv4(channels=1, width=10)])
def test_cuda_stacks_episodes(network, jobs):
    assert_as_plain(mm.MAML(network(), inner_steps=2), blobs() if network is mlp else pictures(), device="cuda")
    assert jobs == [(4, False)] * 2


@cuda
def test_cuda_loads_the_next_step_ahead_from_pinned_memory(monkeypatch):
    learner, episodes, drawn, pinned = ready(mm.ProtoNet(mlp()), blobs()).cuda(), mm.ClassEpisodes(blobs()), [], []
    pin = torch.Tensor.pin_memory
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.append(self.shape) or pin(self))
    with Gradients(
        learner, lambda index: drawn.append(index) or episodes.draw(index), updates_of(learner), 1, 0, False
    ) as gradients:
        gradients.add(range(1), range(1, 2))
        assert drawn == [0, 1] and len(pinned) >= 8
        gradients.add(range(1, 2), range(0))
    assert drawn == [0, 1]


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
        lambda: nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True),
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


class Bent(mm.Embeddings):
    def forward(self, inputs):
        return super().forward(inputs.tanh())


@pytest.mark.parametrize("encoder", [mm.Embeddings, Bent])
@pytest.mark.parametrize("name", ["maml", "metasgd", "reptile"])
def test_an_inner_loop_that_whitens_once(name, encoder, monkeypatch):
    learner = ready(mm.LEARNERS[name](encoder([3, 5], shrinkage=0.1)), blobs())
    episodes = mm.ClassEpisodes(blobs(), ways=3, shots=2, queries=2)
    quick = outcome(learner, episodes, 3, False)
    assert (support_loss._hoisted(learner.encoder, torch.ones(2, 8).double()) is None) == (encoder is Bent)
    monkeypatch.setattr(support_loss, "_hoisted", lambda *_: None)
    torch.testing.assert_close(quick, outcome(learner, episodes, 3, True), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("options", [{}, {"first_order": True}, {"recompute": True}, {"step_sizes": "element"}])
@pytest.mark.parametrize("more", [{}, {"head": "prototypes", "multi_step": True}])
@pytest.mark.parametrize("noise", [0.6, 0.0])  # With none, the examples' span is narrower than their number.
def test_an_inner_loop_in_the_span_of_its_examples(options, more, noise, monkeypatch):
    cohort = blobs(width=20, noise=noise + 1e-6)
    learner = ready(mm.MAML(mlp(20), **options, **more), cohort)
    episodes = mm.ClassEpisodes(cohort, ways=3, shots=2, queries=2)
    narrowed = support_loss.SupportLoss(learner, learner.prepare(episodes[0]).support, 5, True).span.inputs
    assert narrowed.shape[1] == (20 if {"step_sizes", "recompute"} & set(options) else 6)
    quick = outcome(learner, episodes, 3, False)
    monkeypatch.setattr(span, "_gains", lambda _: False)
    torch.testing.assert_close(quick, outcome(learner, episodes, 3, True), rtol=1e-8, atol=1e-11)


@given(
    strategies.lists(strategies.tuples(*[strategies.integers(1, 9)] * 2), min_size=2, max_size=4),
    strategies.integers(1, 6),
)
def test_unrelated_rows_are_chosen_as_by_the_search(classes, queries):
    rows = [100 * place + np.arange(shots + spare) for place, (shots, spare) in enumerate(classes)]
    outcomes = []
    for unrelated in (False, True):
        rng, pools = np.random.default_rng(0), [Pool("c", each, each, each, unrelated) for each in rows]
        outcomes.append((choose_rows(pools, [shots for shots, _ in classes], queries, rng), rng.random()))
    assert outcomes[0] == outcomes[1]
