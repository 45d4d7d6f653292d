"""Every learner keeps the contract, learns, and equals its formula."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from toys import accuracy, blobs, first, mlp

import metamed as mm
from metamed.core.logged import logged_terms
from metamed.testing import check_learner

NAMES = [
    *("protonet", "matching", "ridge", "logistic", "relation", "maml", "fomaml", "anil", "metasgd", "reptile"),
    *("finetune", "mann", "transformer", "hypernetwork", "feat", "frn", "tim", "pmf"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("encoder", [lambda: None, lambda: mm.Conv4(channels=1, width=4)], ids=["table", "conv4"])
def test_contract(name, encoder):
    options = {"inner_steps": 2} if name == "pmf" else {}
    options |= {"inner_steps": 2, "test_steps": 2} if issubclass(mm.LEARNERS[name], mm.MAML) else {}
    check_learner(mm.LEARNERS[name](encoder(), **options))


@pytest.mark.slow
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
    check_learner(mm.MAML(mlp(), inner_steps=2, **{"test_steps": 2} | options))


@pytest.mark.slow
def test_contract_with_full_context():
    check_learner(mm.MatchingNet(mlp(), full_context=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_meta_training_helps_on_new_classes(name):
    """Half of the features are loud noise, which only training can learn to ignore."""
    signal = blobs(24, 10, width=4, noise=0.3)
    noise = 2 * np.random.default_rng(0).normal(size=(len(signal), 4))
    cohort = mm.Cohort.from_arrays(np.hstack([signal.source.array, noise]), signal.table.label)
    common, rare = cohort.split(classes=cohort.classes[:5])
    torch.manual_seed(0)
    options = {"inner_steps": 2, "test_steps": 2, "inner_lr": 0.3} if issubclass(mm.LEARNERS[name], mm.MAML) else {}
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


def test_feat_equals_its_formula():
    learner = mm.LEARNERS["feat"](nn.Identity()).setup(blobs())
    nn.init.normal_(learner.out.weight)
    x, y, queries, scores = scores_of(learner)
    (wq, wk, wv), out = np.split(learner.project.weight.detach().numpy(), 3), learner.out.weight.detach().numpy()

    def attended(vectors):
        normed = (vectors - vectors.mean(1, keepdims=True)) / np.sqrt(vectors.var(1, keepdims=True) + 1e-5)
        return vectors + softmax(normed @ wq.T @ wk @ normed.T / 8, axis=1) @ normed @ wv.T @ out.T / np.sqrt(8)

    means = np.stack([x[y == label].mean(0) for label in range(3)])
    assert scores == pytest.approx(-0.2 * cdist(queries, attended(means), "sqeuclidean"))
    moved = [attended(np.tile(x[y == label], (2, 1))) for label in range(3)]
    chances = [softmax(-0.2 * cdist(own, [each.mean(0) for each in moved], "sqeuclidean"), axis=1) for own in moved]
    support = mm.Samples(torch.tensor(x), torch.eye(3).double()[y])
    with logged_terms() as terms:
        learner.loss(mm.Episode(support, support))
    assert terms["contrastive"] == pytest.approx(np.mean([-np.log(p[:, k]).mean() for k, p in enumerate(chances)]))


@pytest.mark.parametrize("positions", [1, 4], ids=["dual", "primal"])
def test_frn_equals_its_formula(positions):
    class Tokens(mm.Encoder):
        def tokens(self, inputs):
            return inputs.unflatten(1, (positions, -1))

    learner, y = mm.LEARNERS["frn"](Tokens()), np.array([0, 0, 0, 1, 2, 2])
    learner.build(16)
    learner.double().log_penalty.data.fill_(0.5), learner.log_gain.data.fill_(-0.2)
    x = np.random.default_rng(0).normal(size=(9, positions, 16 // positions))
    inputs, x = torch.tensor(x).flatten(1), x / np.linalg.norm(x, axis=2, keepdims=True)
    x = np.dstack([x, np.ones((9, positions))]) / 2**0.5
    scores = learner.score(learner.adapt(mm.Samples(inputs[:6], torch.eye(3).double()[y])), inputs[6:])
    for label in range(3):
        pool = np.concatenate(x[:6][y == label])
        penalty = len(pool) / pool.shape[1] * np.exp(0.5)
        rebuilt = np.exp(-0.2) * x[6:] @ pool.T @ np.linalg.inv(pool @ pool.T + penalty * np.eye(len(pool))) @ pool
        assert scores[:, label].tolist() == pytest.approx(-20 * ((x[6:] - rebuilt) ** 2).sum((1, 2)) / positions, 1e-5)


def test_tim_equals_its_formula_and_raises_the_mutual_information():
    cohort = blobs(3, noise=1.0)
    learner = mm.LEARNERS["tim"](nn.Identity(), iterations=20).setup(cohort).double()
    x = cohort.source.array.astype(float)
    z, y = x / np.linalg.norm(x, axis=1, keepdims=True), np.eye(3)[np.arange(6) % 3]
    start = w = y.T @ z[:6] / 2

    def chances(w):
        return softmax(-15 / 2 * cdist(z, w, "sqeuclidean"), axis=1)

    for _ in range(20):
        p = chances(w)
        q = p[6:] ** 1.1 / np.sqrt((p[6:] ** 1.1).sum(0))
        labels, factors = np.vstack([y, q / q.sum(1, keepdims=True)]), np.array([0.1 / 1.1] * 6 + [6 / 30] * 30)
        w = np.stack(
            [factors @ (labels[:, [k]] * z + p[:, [k]] * (w[k] - z)) / (factors @ labels[:, k]) for k in range(3)]
        )
    state = learner.adapt(mm.Samples(torch.tensor(x[:6]), torch.tensor(y), torch.tensor(x[6:])))
    assert state["prototypes"].detach().numpy() == pytest.approx(w, abs=1e-5)
    before, after = (entropy(p[6:].mean(0)) - entropy(p[6:].T).mean() for p in (chances(start), chances(w)))
    assert after > before


def test_pmf_equals_plain_fine_tuning_with_the_examples_as_queries():
    def network():
        return nn.Sequential(mlp(), nn.BatchNorm1d(6)).eval()

    x, y, queries, scores = scores_of(mm.LEARNERS["pmf"](network(), inner_steps=4, inner_lr=0.01, dropout=0))
    tuned, x, y = network().double(), torch.tensor(x), torch.tensor(y)
    optimizer = torch.optim.Adam(tuned.parameters(), 0.01)

    def logits(inputs):
        means = torch.stack([tuned(x)[y == label].mean(0) for label in range(3)])
        return 10 * torch.cosine_similarity(tuned(inputs)[:, None], means, dim=2)

    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits(x), y, 1 / y.bincount().double()).backward()
        optimizer.step()
    assert scores == pytest.approx(logits(torch.tensor(queries)).detach().numpy(), abs=1e-4)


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
        (lambda: mm.ProtoNet(nn.Flatten(0)).fit(blobs()), "one vector per input"),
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


@pytest.mark.parametrize(("name", "option"), [("local", "parts"), ("tim", "confidence"), ("pmf", "inner_lr")])
def test_a_setting_out_of_range_is_named(name, option):
    with pytest.raises(mm.InputError, match=option):
        mm.LEARNERS[name](**{option: -1})
