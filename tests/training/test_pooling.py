"""What episodes teach a frozen network: a pooling of its tokens, its last blocks, and further labels."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from torch import nn

import metamed as mm
from metamed.backbones.layout import Part
from metamed.encoders.pictures.pooling import TokenPooling, matrix_root
from metamed.learners.choice import on_vectors
from metamed.nn.functional import left_out_scores
from metamed.training.pooling import _relevance
from tasksets.episode import Samples


def spots(classes, seed, each=12):
    """Synthetic pictures of loud noise, whose class is the colour of one patch anywhere."""
    rng, labels = np.random.default_rng(seed), np.arange(classes * each) % classes
    pictures = np.repeat(rng.random((len(labels), 8, 8, 1)), 3, axis=3)
    pictures[np.arange(len(labels)), *rng.integers(8, size=(2, len(labels)))] = rng.random((classes, 3))[labels]
    pictures = pictures.repeat(4, axis=1).repeat(4, axis=2).astype("float32")
    return mm.Cohort.from_arrays(pictures, [f"{seed}-{label}" for label in labels])


def patches():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.Tanh(), nn.Conv2d(16, 16, 1))


@pytest.fixture(scope="module")
def taught():
    return mm.train(spots(9, 0), encoder=mm.Pretrained(patches(), size=32), steps=7)


@pytest.fixture(scope="module")
def across():
    sets = mm.Cohort.combine({"a": spots(3, 3), "b": spots(3, 4)})
    return mm.train(sets, encoder=mm.Pretrained(patches(), size=32), steps=1, validate=False)


@given(st.integers(0, 1000))
def test_the_matrix_root_is_scipys(seed):
    rows = np.random.default_rng(seed).normal(size=(40, 5))
    found = matrix_root(torch.from_numpy(rows.T @ rows)[None])[0]
    np.testing.assert_allclose(found, scipy.linalg.sqrtm(rows.T @ rows), atol=1e-3)


def test_the_three_vectors_follow_their_formulas():
    torch.manual_seed(0)
    tokens, pooling = torch.randn(2, 5, 6, 4).double(), TokenPooling(Part((5, 6, 4))).double()
    pooling.start(tokens.flatten(0, 2), torch.zeros(30))
    pooling.projection, pooling.centre = torch.eye(4).double() + torch.rand(4, 4) / 4, pooling.centre * 0
    found, upper = pooling.pool(tokens)[0].split(pooling.widths), np.triu_indices(4)
    x = pooling.reduced(tokens)[0].numpy()
    hidden = nn.functional.gelu(torch.from_numpy(x - x.mean(axis=0)) @ pooling.hidden + pooling.bias)
    torch.testing.assert_close(found[0], torch.cat([hidden.mean(dim=0)] * 4 + [hidden.std(dim=0, correction=0)] * 4))
    covariance = np.cov((x @ pooling.projection.numpy()).T, bias=True)
    np.testing.assert_allclose(found[1], scipy.linalg.sqrtm(covariance)[upper], atol=1e-3)
    places = np.argwhere(np.ones((5, 6)))
    near = abs(places[:, None] - places).max(axis=2) <= 1
    differences = x - near @ x / near.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found[2], scipy.linalg.sqrtm(differences.T @ differences / 30)[upper], atol=1e-3)


def test_untrained_vectors_are_compared_by_the_correlation_of_their_roots():
    learner = mm.Ridge(mm.Pretrained(patches(), size=32, depths=1, pools=("spread",))).setup(cohort := spots(2, 0, 2))
    vectors = nn.functional.normalize(learner.embed(cohort).detach())
    np.testing.assert_allclose(vectors @ vectors.T, np.corrcoef(learner.encoder.prepare(cohort).sqrt()), atol=1e-4)
    with pytest.raises(mm.InputError, match="shrinkage must be above 0"):
        mm.adapt(cohort, encoder=mm.Pretrained(patches(), size=32, shrinkage=0))


def test_left_out_scores_are_those_of_fitting_without_each_row():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 20))
    penalty, others = 0.5 * x.var(axis=0).sum(), ~np.eye(12, dtype=bool)
    expected = [Ridge(penalty).fit(x[rows], y[rows]).predict(x[~rows])[0] for rows in others]
    np.testing.assert_allclose(left_out_scores(torch.from_numpy(x), torch.from_numpy(y)), expected, atol=0.01)


def test_attention_starts_where_the_classes_differ():
    torch.manual_seed(0)
    tokens, classes = torch.randn(90, 8, 8, 32), torch.arange(90) % 3
    assert _relevance(tokens, classes).abs().max() < 0.1
    tokens[:, :2] += classes.view(-1, 1, 1, 1)
    relevance = _relevance(tokens, classes).view(8, 8)
    assert relevance[0].min() > -0.3 and relevance[3:].max() < -2


def test_a_taught_pooling_finds_small_things_in_new_classes(taught):
    untaught = mm.train(spots(9, 0), encoder=mm.Pretrained(patches(), size=32), steps=0)
    report = mm.evaluate(spots(5, 1), {"taught": taught, "untaught": untaught}, shots=5, count=20, baselines=False)
    accuracy = report.to_frame().query("metric == 'balanced accuracy' and of == ''").set_index("learner").value
    assert accuracy["taught"] > accuracy["untaught"] + 5
    assert taught.record.facts["training"]["pooling_steps"] == 63 and untaught.width < taught.width


def test_a_predictor_with_a_taught_pooling_is_saved_updated_and_batch_free(taught, tmp_path):
    new = spots(3, 2, each=5)
    mm.adapt(new.take(range(6)), taught).save(tmp_path / "p")
    loaded, whole = mm.load(tmp_path / "p", encoder=patches(), model=patches()), mm.adapt(new.take(range(12)), taught)
    queries = new.take(range(12, 15))
    assert torch.allclose(loaded.update(new.take(range(6, 12))).scores(queries), whole.scores(queries), atol=1e-4)
    pixels = taught.encoder.pixels.preprocess(new.source.batch(queries.rows[:1]))
    assert torch.allclose(whole.scorer(taught.encoder.prepare_pixels(pixels)), whole.scores(queries)[:1], atol=0.05)


def test_the_pooling_sees_no_held_out_class_until_validation_is_over():
    weights = []

    class Listener(mm.Callback):
        def on_end(self, state):
            weights.append(state.module.encoder.pooling.facts["weights"][0])

    learner = mm.train(spots(9, 0), encoder=mm.Pretrained(patches(), size=32), steps=2, callbacks=[Listener()])
    assert [*weights, learner.encoder.pooling.facts["weights"][0]] == pytest.approx([0.7 * 5 / 7, 0.7 * 8 / 10])


@pytest.mark.parametrize("shots", [1, 3, 10])
def test_across_data_sets_ridge_favours_the_features_that_separate_the_examples(across, shots):
    torch.manual_seed(0)
    (features := torch.randn(3 * shots, across.width)).view(shots, 3, -1)[..., 32:48] += torch.randn(3, 16)
    labels, widths, groups = np.arange(3 * shots) % 3, *zip(*across.encoder.groups, strict=True)
    groups, scales = np.repeat(groups, widths), np.ones(across.width)
    for group in range(4 * (shots > 1)):
        own = features[:, groups == group].numpy().reshape(shots, 3, -1)
        ratio = shots * own.mean(axis=0).var(axis=0, ddof=1).sum() / own.var(axis=0, ddof=1).mean(axis=0).sum()
        scales[groups == group] = max(1 + (ratio - 1) * min(1, 5 / shots), 1.5) ** 2
    assert (scales[32] > scales[0]) == (shots > 1)
    x, dense = features.numpy() * scales, torch.eye(3)[labels]
    reference = Ridge(across.log_penalty.exp().item() * x.var(axis=0).sum())
    expected = reference.fit(x, across.target.least_squares_y(dense)).coef_ * scales
    for y in (dense, dense.to_sparse()):
        found = on_vectors(across).adapt(Samples(features, y))["weight"].detach()
        np.testing.assert_allclose(found.T, expected, atol=1e-5)


def test_only_training_across_data_sets_weighs_the_groups(across, taught, tmp_path):
    across.save(tmp_path / "l")
    loaded, new = mm.load(tmp_path / "l", encoder=patches(), model=patches()), spots(3, 5, each=4)
    assert torch.allclose(*(mm.adapt(new, each).scores(new) for each in (loaded, across)), atol=1e-5)
    assert loaded.record.facts["groups"] and not taught.record.facts["groups"]
    assert not mm.train(spots(3, 6), across, steps=3, batch=3, validate=False).record.facts["groups"]


def test_mamls_shortcut_around_the_whitening_is_exact(taught, monkeypatch):
    learner, (episode,) = mm.MAML(taught.encoder).setup(new := spots(3, 2)), mm.ClassEpisodes(new, count=1)
    found = [torch.autograd.grad(learner.loss(episode), learner.encoder.whitening.log_weights)[0]]
    monkeypatch.setattr("metamed.learners.optimization.inner.support_loss._hoisted", lambda *_: None)
    found += torch.autograd.grad(learner.loss(episode), learner.encoder.whitening.log_weights)
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-2)


def test_a_bad_picture_is_named_behind_a_taught_pooling(taught, lesions, tmp_path):
    (bad := tmp_path / "bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(mm.InputError, match=r"^[^\n]*bad\.png[^\n]*$"):
        taught.encoder.prepare(mm.Cohort.read(pd.DataFrame({"path": [*lesions.table.path[:2], str(bad)]})))


@pytest.mark.parametrize("label_type", ["number", "multilabel"])
def test_other_types_of_label_teach_it_too(label_type):
    pictures = (cohort := spots(4, 0)).source.batch(cohort.rows)
    labels = np.resize([1.0, 2, 3, 4] if label_type == "number" else ["a", "b", "a|b", "none"], 48)
    cohort = mm.Cohort.from_arrays(pictures, labels, label_type=label_type)
    learner = mm.train(cohort, encoder=mm.Pretrained(patches(), size=32), steps=2)
    assert learner.encoder.pooling.taught and mm.adapt(cohort.take(range(12)), learner).scores(cohort).isfinite().all()


@pytest.mark.parametrize(
    ("model", "trainable"), [("test_vit", "lora"), ("test_vit", "blocks"), ("test_resnet", "lora")]
)
def test_the_last_blocks_train_on_a_cut_stem(model, trainable, tmp_path):
    cohort, encoder = spots(3, 0, each=7), mm.Pretrained(model, weights=False, size=64, trainable=trainable)
    start = mm.train(cohort, encoder=encoder, steps=0, validate=False)
    pictures = start.encoder.pixels.preprocess(cohort.source.batch(cohort.rows[:2]))
    x = start.encoder._layout.split(start.encoder.prepare(cohort.take([0, 1])))["entering"]
    network, last = start.encoder.backbone.network, []
    with (network.blocks if "vit" in model else network.layer4)[-1].register_forward_hook(lambda *a: last.append(a[2])):
        network(start.encoder.recipe.stages().normalised(pictures))
    assert torch.allclose(nn.Sequential(*start.encoder.tail.blocks)(x), last[0], atol=0.02)

    learner = mm.train(cohort, start, steps=2, validate=False)
    before, after = (dict(each.encoder.tail.blocks.named_parameters()) for each in (start, learner))
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved and all(name.endswith((".up", ".down")) == (trainable == "lora") for name in moved)
    learner.save(tmp_path / "p")
    assert torch.allclose(mm.load(tmp_path / "p").embed(cohort), learner.embed(cohort), atol=1e-5)


def test_a_learner_can_ask_for_tokens():
    learner = mm.train(cohort := spots(3, 0), "frn", encoder=mm.Pretrained(patches(), size=32, tokens=2), steps=1)
    maps = patches()(learner.encoder.pixels.preprocess(cohort.source.batch(cohort.rows)))
    expected = nn.functional.adaptive_avg_pool2d(maps, 2).flatten(2).mT
    found = learner.encoder.tokens(learner.encoder.prepare(cohort))
    assert torch.allclose(found, expected - expected.mean(dim=(0, 1)), atol=2e-3)


def test_further_labels_are_kept_in_the_vectors_and_not_needed_later():
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    rows = rng.normal(size=(120, 8)).astype("float32")
    rows[:, 0] += 3 * labels
    age = pd.Series(rows[:, 1]).mask(rng.random(120) < 0.1)
    cohort = mm.Cohort.from_arrays(rows, labels).with_column("age", age).with_column("same", age * 0)

    def explained(**options):
        torch.manual_seed(0)
        learner = mm.train(cohort, mm.ProtoNet(nn.Linear(8, 2)), steps=60, lr=0.05, validate=False, **options)
        vectors = learner.embed(mm.Cohort.from_arrays(rows)).detach()
        return Ridge(1e-3).fit(vectors, rows[:, 1]).score(vectors, rows[:, 1])

    assert explained(auxiliary=["age"]) > explained() + 0.4
    with pytest.raises(mm.InputError, match='"same" does not vary'):
        explained(auxiliary="same")
    with pytest.raises(mm.InputError, match='"age" holds an infinite'):
        mm.train(cohort.with_column("age", age.fillna(np.inf)), auxiliary="age")
