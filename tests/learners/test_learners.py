"""Every learner keeps the contract, learns, and equals its formula."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from toys import accuracy, blobs, first, mlp

import metamed as mm
from metamed.testing import check_learner

NAMES = [
    *("protonet", "matching", "ridge", "logistic", "relation", "maml", "fomaml", "anil", "metasgd", "reptile"),
    *("finetune", "mann", "transformer", "hypernetwork"),
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("encoder", [lambda: None, lambda: mm.Conv4(channels=1, width=4)], ids=["table", "conv4"])
def test_contract(name, encoder):
    options = {"inner_steps": 2} if issubclass(mm.LEARNERS[name], mm.MAML) else {}
    check_learner(mm.LEARNERS[name](encoder(), **options))


@pytest.mark.parametrize(
    "options",
    [
        {"head": "prototypes", "multi_step": True, "step_sizes": "layer", "test_steps": 3},
        {"adapts": "*.0.*"},
        {"inner_optimizer": torch.optim.SGD, "inner_options": {"momentum": 0.9}},
        {"inner_optimizer": "adam", "first_order": True},
        *({"inner_optimizer": name} for name in ("adam", "adagrad", "adadelta", "adamax", "asgd", "rprop")),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Differentiable Rprop")
def test_contract_with_inner_loop_options(options):
    check_learner(mm.MAML(mlp(), inner_steps=2, **options))


def test_contract_with_full_context():
    check_learner(mm.MatchingNet(mlp(), full_context=True))


@pytest.mark.parametrize("name", NAMES)
def test_meta_training_helps_on_new_classes(name):
    """Half of the features are loud noise, which only training can learn to ignore."""
    signal = blobs(24, 10, width=4, noise=0.3)
    noise = 2 * np.random.default_rng(0).normal(size=(len(signal), 4))
    cohort = mm.Cohort.from_arrays(np.hstack([signal.source.array, noise]), signal.table.label)
    common, rare = cohort.split(classes=cohort.classes[:5])
    torch.manual_seed(0)
    options = {"inner_steps": 2, "inner_lr": 0.3} if issubclass(mm.LEARNERS[name], mm.MAML) else {}
    options |= {"head": "prototypes"} if name in ("fomaml", "reptile") else {}
    learner = mm.LEARNERS[name](nn.Linear(8, 8, bias=False), **options)
    support, queries = first(rare, 2)
    before, after = (
        accuracy(mm.adapt(support, mm.train(common, learner, steps=steps, batch=1, lr=0.02, validate=False)), queries)
        for steps in (0, 80)
    )
    assert after > before + 0.15


def scores_of(learner, **options):
    cohort = blobs()
    learner = learner.setup(cohort).double().eval()
    support, query = learner.prepare(mm.ClassEpisodes(cohort, ways=3, shots=(1, 5), unequal=True, **options)[1])
    with torch.no_grad():
        scores = learner.score(learner.adapt(support), query.inputs)
    return support.inputs.numpy(), support.y.argmax(1).numpy(), query.inputs.numpy(), scores.numpy()


def test_prototype_scores_equal_their_formula():
    x, y, queries, scores = scores_of(mm.ProtoNet(nn.Identity()))
    means = [x[y == label].mean(0) for label in range(3)]
    assert scores == pytest.approx(-0.2 * cdist(queries, means, "sqeuclidean"))


def test_matching_scores_equal_their_formula():
    x, y, queries, scores = scores_of(mm.MatchingNet(nn.Identity()))
    attention = softmax(10 * (1 - cdist(queries, x, "cosine")), axis=1)
    votes = np.stack([attention[:, y == label].mean(1) for label in range(3)], axis=1)
    assert softmax(scores, axis=1) == pytest.approx(votes / votes.sum(1, keepdims=True), rel=1e-5)


@pytest.mark.parametrize("width", [3, 40], ids=["primal", "dual"])
def test_ridge_equals_scikit_learn(width):
    learner = mm.Ridge(nn.Linear(8, width))
    x, y, queries, scores = scores_of(learner)
    x, queries = (learner.encoder(torch.tensor(each)).detach().numpy() for each in (x, queries))
    weights = len(y) / 3 / np.bincount(y)[y]
    variance = np.trace(np.cov(x.T, aweights=weights, bias=True))
    reference = Ridge(0.5 * variance).fit(x, np.eye(3)[y], weights)
    assert scores == pytest.approx(8 * reference.predict(queries), abs=1e-5)


def test_logistic_equals_scikit_learn():
    x, y, queries, scores = scores_of(mm.Logistic(nn.Identity()))
    scale = np.sqrt(x.var(0).sum())
    reference = LogisticRegression(C=10, class_weight="balanced", tol=1e-10, max_iter=1000).fit(x / scale, y)
    assert softmax(scores, axis=1) == pytest.approx(reference.predict_proba(queries / scale), abs=1e-3)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: mm.MAML(inner_optimizer=torch.optim.AdamW), "adamw"),
        (lambda: mm.MAML(inner_optimizer="sgd", inner_options={"maximize": True}), "maximize"),
        (lambda: mm.MAML(mlp(), adapts="*.9.*").fit(blobs()), "matches none"),
        (lambda: mm.ProtoNet("conv5"), 'Did you mean "conv4"'),
        (lambda: mm.ProtoNet("terms").fit(blobs()), "reads ontology terms"),
        (lambda: mm.ProtoNet(nn.Linear(3, 2)).fit(blobs()), r"shape \(8,\)"),
        (lambda: mm.ProtoNet(nn.Unflatten(1, (2, 4))).fit(blobs()), "one vector per input"),
        (lambda: mm.ProtoNet().loss(mm.ClassEpisodes(blobs())[0]), r"learner\.fit"),
        (lambda: mm.register("ridge")(type("Mine", (mm.Learner,), {})), "belongs to Ridge"),
    ],
)
def test_what_cannot_work_is_refused(build, cause):
    with pytest.raises(mm.InputError, match=cause):
        build()


@pytest.mark.parametrize("name", ["maml", "fomaml", "metasgd", "reptile", "finetune"])
def test_by_default_the_inner_steps_reach_the_encoder(name):
    learner = mm.LEARNERS[name](mlp()).fit(blobs())
    state = learner.adapt(learner.prepare(mm.ClassEpisodes(blobs())[0]).support)
    assert all((state[key] - start).abs().max() > 1e-7 for key, start in learner.body().items())
