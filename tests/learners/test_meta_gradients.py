"""In float64, MAML's meta-gradients equal finite differences and those of higher and learn2learn."""

import copy
import gc

import higher
import numpy as np
import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.functional import cross_entropy
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from toys import blobs, mlp, same_weights

import metamed as mm
from metamed.nn import inner
from tasksets.samplers.choice import usual_episodes

WAYS, STEPS, RATE = 3, 3, 0.1


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, activation="gelu", batch_first=True)

    def forward(self, x):
        return self.layer(x.view(len(x), -1, 4)).flatten(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 5, batch_first=True)

    def forward(self, x):
        return self.lstm(x.view(len(x), -1, 2))[0][:, -1]


class Awkward(nn.Module):
    """With a frozen layer, an unused one, and one that is used twice."""

    def __init__(self):
        super().__init__()
        self.frozen, self.unused, self.twice = nn.Linear(8, 5).requires_grad_(False), nn.Linear(2, 2), nn.Linear(5, 5)
        self.again = self.twice

    def forward(self, x):
        return self.again(self.twice(self.frozen(x)).tanh())


def normalising():
    return nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Tanh())


def ready(learner, cohort=None):
    cohort = cohort or blobs()
    learner = learner.setup(cohort).double().train()
    return learner, learner.prepare(mm.ClassEpisodes(cohort, ways=WAYS, shots=2, queries=3)[0])


def gradient_of(loss, parameters):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, parameters, materialize_grads=True)])


def assert_matches_finite_differences(learner, episode):
    parameters = [each for each in learner.parameters() if each.requires_grad]
    gradient, start = gradient_of(learner.loss(episode), parameters), nn.utils.parameters_to_vector(parameters).detach()
    for _ in range(2):
        direction, losses = nn.functional.normalize(torch.randn_like(start), dim=0), []
        for step in (1e-6, -1e-6):
            nn.utils.vector_to_parameters(start + step * direction, parameters)
            losses.append(learner.loss(episode).item())
        assert (gradient @ direction).item() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-4, abs=1e-8)
    assert gradient.norm() > 1e-3


@pytest.mark.parametrize("network", [mlp, Attending, Recurrent, Awkward, normalising])
def test_second_order_through_any_network(network):
    torch.manual_seed(0)
    assert_matches_finite_differences(*ready(mm.MAML(network(), inner_steps=STEPS, inner_lr=0.5)))


@pytest.mark.parametrize("network", [Attending, Recurrent])
def test_second_order_in_float32_too(network):
    """There torch picks fused kernels that float64 never reaches."""
    torch.manual_seed(0)
    exact, episode = ready(learner := mm.MAML(network(), inner_steps=2, inner_lr=0.5))
    expected = gradient_of(exact.loss(episode), list(exact.parameters()))
    loss = learner.float().loss(mm.ClassEpisodes(blobs(), ways=WAYS, shots=2, queries=3)[0])
    assert torch.allclose(gradient_of(loss, list(learner.parameters())).double(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "learner",
    [
        lambda: mm.MAML(normalising(), inner_steps=2, head="prototypes", multi_step=True, step_sizes="layer"),
        lambda: mm.MAML(mlp(), adapts="*.2.*", inner_lr=0.5),
        lambda: mm.MAML(mlp(), inner_lr=0.3, inner_optimizer="sgd", inner_options={"momentum": 0.9}),
        lambda: mm.MetaSGD(mlp(), inner_steps=2, inner_lr=0.5),
        lambda: mm.ANIL(normalising(), inner_lr=0.5),
        lambda: mm.Ridge(mlp()),
        lambda: mm.MANN(mlp(), synthetic=0),
    ],
)
def test_other_meta_gradients(learner):
    torch.manual_seed(0)
    assert_matches_finite_differences(*ready(learner()))


def test_second_order_through_conv4():
    torch.manual_seed(0)
    pictures = mm.Cohort.from_arrays(np.random.default_rng(0).random((30, 1, 16, 16)), np.arange(30) % 3)
    assert_matches_finite_differences(*ready(mm.MAML(mm.Conv4(channels=1, width=4), inner_steps=2), pictures))


def test_only_the_chosen_parts_of_a_timm_network_adapt():
    pictures = mm.Cohort.from_arrays(np.random.default_rng(0).random((30, 3, 32, 32)), np.arange(30) % 3)
    encoder = mm.Pretrained("test_vit", weights=False, trainable=True, size=32)
    learner, episode = ready(
        mm.MAML(encoder, inner_steps=2, inner_lr=0.05, adapts=["*.blocks.5.*", "*norm*"]), pictures
    )
    adapted = set(learner.adapt(episode.support)) - {"head"}
    assert adapted and all("blocks.5." in name or "norm" in name for name in adapted)
    assert_matches_finite_differences(learner, episode)


def ours_and_a_plain_twin(**options):
    learner, episode = ready(mm.MAML(mlp(), inner_steps=STEPS, inner_lr=RATE, head="shared", **options))
    head = nn.Linear(6, WAYS).double()
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    twin = nn.Sequential(copy.deepcopy(learner.encoder.network), head)
    batches = [(side.inputs, side.y.argmax(1)) for side in episode]
    return gradient_of(learner.loss(episode), list(learner.encoder.parameters())), twin, *batches


@pytest.mark.parametrize("optimizer", [None, "adam"])
def test_equal_to_higher(optimizer):
    ours, twin, support, query = ours_and_a_plain_twin(
        inner_optimizer=optimizer, inner_options=optimizer and {"eps": 0.1}
    )
    plain = (
        torch.optim.Adam(twin.parameters(), RATE, eps=0.1) if optimizer else torch.optim.SGD(twin.parameters(), RATE)
    )
    with higher.innerloop_ctx(twin, plain, copy_initial_weights=False) as (fast, steps):
        for _ in range(STEPS):
            steps.step(cross_entropy(fast(support[0]), support[1]))
        theirs = gradient_of(cross_entropy(fast(query[0]), query[1]), list(twin[0].parameters()))
    assert torch.allclose(ours, theirs, rtol=1e-7, atol=1e-10) and ours.norm() > 1e-3


@pytest.mark.parametrize("first_order", [False, True])
def test_equal_to_learn2learn(l2l, first_order):
    ours, twin, support, query = ours_and_a_plain_twin(first_order=first_order)
    fast = l2l.algorithms.MAML(twin, RATE, first_order=first_order).clone()
    for _ in range(STEPS):
        fast.adapt(cross_entropy(fast(support[0]), support[1]))
    theirs = gradient_of(cross_entropy(fast(query[0]), query[1]), list(twin[0].parameters()))
    assert torch.allclose(ours, theirs, rtol=1e-9, atol=1e-12) and ours.norm() > 1e-3


def test_a_scaled_head_first_steps_to_the_class_means_and_learns_how_far():
    learner, episode = ready(mm.MAML(nn.Identity(), inner_steps=1, inner_lr=RATE))
    learner.log_gain.data.fill_(0.5)
    means = episode.support.y.T @ episode.support.inputs / 2
    torch.testing.assert_close(
        learner.adapt(episode.support)["head"][:, :-1], np.exp(0.5) * RATE * (means - means.mean(0))
    )
    loss = learner.loss(episode)
    assert gradient_of(loss, [learner.log_gain, learner.shared]).abs().gt(1e-9).tolist() == [True] + [False] * 9


def test_reptile_moves_towards_plainly_trained_weights():
    learner, episode = ready(mm.Reptile(mlp(), inner_steps=STEPS, inner_lr=RATE, head="shared"))
    _, twin, support, query = ours_and_a_plain_twin()
    optimizer = torch.optim.SGD(twin.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        cross_entropy(twin(torch.cat([support[0], query[0]])), torch.cat([support[1], query[1]])).backward()
        optimizer.step()
    start, end = (nn.utils.parameters_to_vector(each.parameters()) for each in (learner.encoder, twin[0]))
    assert torch.allclose(
        gradient_of(learner.loss(episode), list(learner.encoder.parameters())), start - end, atol=1e-12
    )


@pytest.mark.parametrize(
    "learner",
    [
        lambda **more: mm.MAML(normalising(), head="prototypes", multi_step=True, step_sizes="layer", **more),
        lambda **more: mm.MAML(Attending(), **more),
        lambda **more: mm.MAML(Awkward(), **more),
        lambda **more: mm.MAML(nn.Sequential(nn.Unflatten(1, (1, 2, 4)), nn.Conv2d(1, 3, 2), nn.Flatten()), **more),
        lambda **more: mm.MAML(mm.Embeddings([3, 5]), **more),
        lambda **more: mm.ANIL(mlp(), **more),
        lambda **more: mm.FOMAML(mlp(), head="prototypes", **more),
    ],
)
def test_recomputing_changes_no_meta_gradient(learner):
    found = []
    for recompute in (False, True):
        torch.manual_seed(0)
        made, episode = ready(learner(inner_steps=3, inner_lr=0.5, recompute=recompute))
        found.append(gradient_of(made.loss(episode), [each for each in made.parameters() if each.requires_grad]))
    assert torch.allclose(*found, rtol=1e-9, atol=1e-12) and found[0].norm() > 1e-3


def test_recomputing_draws_the_same_dropout():
    learner, episode = ready(mm.MAML(nn.Sequential(mlp(), nn.Dropout(0.3)), inner_lr=0.5, recompute=True))
    loss = learner.loss
    learner.loss = lambda episode: torch.manual_seed(1) and loss(episode)
    with torch.random.fork_rng():
        assert_matches_finite_differences(learner, episode)


def test_recomputing_keeps_no_activations_of_the_steps():
    def kept(steps, recompute):
        network, made = mlp(), []
        network[1].register_forward_hook(lambda *args: made.append(StorageWeakRef(args[2].untyped_storage())))
        learner, episode = ready(mm.MAML(network, inner_steps=steps, recompute=recompute))
        loss = learner.loss(episode)
        return loss.requires_grad and sum(not each.expired() for each in made)

    assert kept(20, False) >= 20 and kept(20, True) == kept(2, True) == 1


class Square(torch.autograd.Function):
    """Of the older style, which `torch.func` refuses."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


class Squaring(nn.Linear):
    def forward(self, x):
        return Square.apply(super().forward(x))


def test_second_order_through_a_function_of_ones_own():
    torch.manual_seed(0)
    assert_matches_finite_differences(*ready(mm.MAML(Squaring(8, 5), inner_steps=STEPS)))


@pytest.mark.parametrize("label_type", ["class", "number", "multilabel"])
def test_the_first_step_equals_plain_descent_from_any_shared_head(label_type):
    labels = {"class": list("abcd") * 12, "number": np.arange(48.0), "multilabel": ["a", "a|b", "b", "no finding"] * 12}
    cohort = mm.Cohort.from_arrays(np.random.default_rng(0).random((48, 8)), labels[label_type], label_type=label_type)
    learner = mm.MAML(mlp(), inner_steps=1, inner_lr=RATE, head="shared").fit(cohort).double().train()
    nn.init.normal_(learner.shared)
    support, _ = learner.prepare(usual_episodes(cohort, {"shots": 4})[0])
    loss = learner.target.loss(
        learner.score({"head": learner.shared.expand(support.y.shape[1], -1)}, support.inputs), support.y
    )
    start, adapted = learner.body(), learner.adapt(support)
    for name, gradient in zip(start, torch.autograd.grad(loss, list(start.values())), strict=True):
        torch.testing.assert_close(adapted[name], start[name] - RATE * gradient)


def test_an_encoder_that_does_not_adapt_is_learned_and_runs_once():
    learner, episode = ready(mm.MAML(mlp(), adapts=(), inner_steps=STEPS, inner_lr=0.5))
    assert_matches_finite_differences(learner, episode)
    passes = []
    learner.encoder.network.register_forward_hook(lambda *_: passes.append(1))
    assert set(learner.adapt(episode.support)) == {"head"} and len(passes) == 1


@pytest.mark.parametrize("network", [mlp, normalising, Attending])
def test_the_inner_loop_alone_equals_torchs_sgd_and_leaves_the_module(network):
    torch.manual_seed(0)
    module, x = network().double(), torch.randn(7, 8, dtype=torch.float64)
    stepped, before = copy.deepcopy(module), copy.deepcopy(module)
    optimizer = torch.optim.SGD(stepped.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        stepped(x).sin().mean().backward()
        optimizer.step()
    start = dict(module.named_parameters())
    adapted = inner.descend(lambda weights: inner.call(module, weights, x).sin().mean(), start, STEPS, RATE)
    torch.testing.assert_close(adapted, dict(stepped.named_parameters()))
    assert same_weights(module, before) and gradient_of(inner.call(module, adapted, x).norm(), [*start.values()]).any()


@pytest.mark.parametrize("name", ["maml", "metasgd"])
def test_an_optimiser_made_before_the_first_call_holds_every_parameter(name):
    learner = mm.LEARNERS[name](mlp())
    held = set(learner.parameters())
    learner(torch.randn(6, 8), torch.arange(6) % 3, torch.randn(2, 8))
    assert held == set(learner.parameters())


def test_an_assigned_setting_is_used_or_refused():
    learner, (support, _) = ready(mm.MAML(mlp()))
    learner.inner_steps = 4
    assert len(list(learner.trajectory(support))) == 4
    with pytest.raises(mm.InputError, match="constructor"):
        learner.adapts = "*weight"


@pytest.mark.parametrize("network", [mlp, Awkward])
def test_the_inner_loop_runs_in_inference_mode(network):
    learner, (support, _) = ready(mm.MAML(network()))
    with torch.inference_mode():
        state = learner.adapt(support)
    torch.testing.assert_close(state, learner.adapt(support))


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_steps():
    alive = []

    class Counting(mm.MAML):
        calls = 0

        def loss(self, episode):
            self.calls += 1
            if self.calls in (100, 1000):
                alive.append(sum(type(each) in (torch.Tensor, nn.Parameter) for each in gc.get_objects()))
            return super().loss(episode)

    gc.collect()
    gc.disable()  # A cycle that holds a graph would otherwise be tidied away, and go unnoticed.
    try:
        mm.train(blobs(), Counting(normalising(), inner_steps=1), steps=1000, batch=1, validate=False)
    finally:
        gc.enable()
    assert alive[1] <= alive[0]


def frozen(affine=True):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6, affine=affine), nn.Dropout(0.5))
    network[1].running_mean.fill_(0.7)
    network[1].running_var.fill_(3.0)
    return network.requires_grad_(False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["protonet", "maml", "fomaml", "anil", "metasgd", "reptile", "finetune"])
def test_a_frozen_part_stays_as_it_was_beside_a_trained_one(name):
    network = nn.Sequential(frozen(), nn.Linear(6, 6), nn.BatchNorm1d(6))
    trained = mm.train(blobs(), name, encoder=network, steps=2, validate=False).encoder.network
    assert same_weights(trained[0], frozen()) and trained[2].running_mean.any()


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("name", ["maml", "anil"])
def test_the_inner_loop_sees_a_frozen_networks_own_features(name, affine):
    network = frozen(affine)
    learner, (support, query) = ready(mm.LEARNERS[name](network))
    bare, _ = ready(mm.LEARNERS[name](nn.Identity(), inner_lr=learner.inner_lr), blobs(width=6))
    scores = learner.score(learner.adapt(support), query.inputs)
    features = frozen(affine).double().eval()
    state = bare.adapt(mm.Samples(features(support.inputs), support.y))
    torch.testing.assert_close(scores, bare.score(state, features(query.inputs)))


REPARAMETRISED = {
    "weight norm": nn.utils.weight_norm,
    "parametrised weight norm": parametrizations.weight_norm,
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.3),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", REPARAMETRISED.values(), ids=REPARAMETRISED)
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_a_layer_that_computes_its_weight(change):
    network = mlp()
    change(network[0])
    mm.testing.check_learner(mm.MAML(network, inner_steps=2))
    assert_matches_finite_differences(*ready(mm.MAML(network, inner_steps=2, inner_lr=0.5)))


class Checkpointed(nn.Module):
    def __init__(self, block, reentrant):
        super().__init__()
        self.block, self.reentrant = block, reentrant

    def forward(self, x):
        return self.block(x) if self.reentrant is None else checkpoint(self.block, x, use_reentrant=self.reentrant)


def meta_gradient(block, reentrant, learner=mm.MAML):
    torch.manual_seed(0)
    made, episode = ready(learner(Checkpointed(block(), reentrant), inner_steps=3, inner_lr=0.5))
    return gradient_of(made.loss(episode), list(made.parameters()))


@pytest.mark.slow
@pytest.mark.parametrize("learner", [mm.MAML, mm.FOMAML, mm.ANIL])
@pytest.mark.parametrize("block", [mlp, normalising])
def test_checkpointing_changes_no_meta_gradient(block, learner):
    torch.testing.assert_close(meta_gradient(block, False, learner), meta_gradient(block, None, learner))


@pytest.mark.parametrize(("block", "reentrant"), [(mlp, True), (Attending, False)])
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_checkpointing_that_cannot_be_differentiated_is_refused(block, reentrant):
    with pytest.raises(mm.InputError, match=r"checkpointing.*recompute=True"):
        meta_gradient(block, reentrant)
