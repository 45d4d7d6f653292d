"""What episodes train on a frozen network: a pooling of its tokens, and the weights of its vectors."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn
from toys import patches, same_weights, spots

import metamed as mm
from metamed.learners.choice import on_vectors
from metamed.nn.functional import left_out_scores
from metamed.nn.pooling import matrix_root
from tasksets.episode import Samples

pytestmark = pytest.mark.slow


def train(cohort, learner=None, **options):
    return mm.train(cohort, learner, **{"encoder": mm.Pretrained(patches(), size=32)} | options)


@torch.no_grad()
def vectors(learner):
    return learner.embed(spots(3, 1, each=2))


@pytest.fixture(scope="module")
def trained():
    return train(spots(9, 0, each=16), steps=10)


@pytest.fixture(scope="module")
def across():
    return train(mm.Cohort.combine({"a": spots(3, 3), "b": spots(3, 4)}), steps=1, validate=False)


@given(st.integers(0, 1000))
def test_the_matrix_root_is_scipys(seed):
    rows = np.random.default_rng(seed).normal(size=(40, 5))
    found = matrix_root(torch.from_numpy(rows.T @ rows)[None])[0]
    np.testing.assert_allclose(found, scipy.linalg.sqrtm(rows.T @ rows), atol=1e-3)


def test_the_pooling_is_the_root_of_a_weighted_covariance():
    torch.manual_seed(0)
    tokens, prior, pooling = torch.randn(2, 30, 6), torch.randn(30), mm.nn.CovariancePooling(6, 4).requires_grad_(False)
    pooling.projection += torch.rand(6, 4) / 4
    covariance = np.cov((tokens[0] @ pooling.projection).T, aweights=prior.softmax(0), bias=True)
    np.testing.assert_allclose(pooling(tokens, prior)[0], scipy.linalg.sqrtm(covariance)[np.triu_indices(4)], atol=1e-3)


def test_untrained_vectors_join_the_roots_of_deviations_and_of_correlations():
    learner = mm.Ridge(mm.Pretrained(patches(), size=32, depths=1, pools=("spread",))).setup(cohort := spots(2, 0, 2))
    vectors = nn.functional.normalize(learner.embed(cohort).detach())
    tokens = patches()(learner.encoder.pixels.preprocess(cohort.source.batch(cohort.rows))).flatten(2).detach()
    pooling, roots = learner.encoder.fixed_pooling, []
    for own in tokens.numpy():
        covariance = np.cov(own, aweights=pooling.attention[0], bias=True)
        correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
        projected = pooling.projection.numpy().T @ correlation @ pooling.projection.numpy()
        roots.append(scipy.linalg.sqrtm(projected).real[np.triu_indices(16)])
    expected = (np.corrcoef(tokens.std(dim=2, correction=0).sqrt()) + cosine_similarity(roots)) / 2
    np.testing.assert_allclose(vectors @ vectors.T, expected, atol=0.01)
    with pytest.raises(mm.InputError, match="shrinkage must be above 0"):
        mm.adapt(cohort, encoder=mm.Pretrained(patches(), size=32, shrinkage=0))


def test_left_out_scores_are_those_of_fitting_without_each_row():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 20))
    penalty, others = 0.5 * x.var(axis=0).sum(), ~np.eye(12, dtype=bool)
    expected = [Ridge(penalty).fit(x[rows], y[rows]).predict(x[~rows])[0] for rows in others]
    np.testing.assert_allclose(left_out_scores(torch.from_numpy(x), torch.from_numpy(y)), expected, atol=0.01)


def test_a_trained_pooling_finds_small_things_in_new_classes(trained):
    untrained = train(spots(9, 0, each=16), steps=0)
    report = mm.evaluate(spots(5, 1), {"after": trained, "before": untrained}, shots=5, count=20, baselines=False)
    accuracy = report.to_frame().query("metric == 'balanced accuracy' and of == ''").set_index("learner").value
    assert accuracy["after"] > accuracy["before"] + 5


def test_the_default_learns_new_blood_cells_better_than_its_frozen_features(data, pretrained):
    cells = mm.Cohort.read(data / "pbc-blood/manifest.csv", patient="each-row")
    cells = cells.take(cells.table.groupby("label").head(20).index)
    common, rare = cells.split(classes=["basophil", "erythroblast", "metamyelocyte", "myelocyte", "promyelocyte"])
    report = mm.evaluate(rare, mm.train(common, steps=40), shots=5, count=60, calibration=False)
    accuracy = report.to_frame().query("metric == 'balanced accuracy' and of == ''").set_index("learner").value
    assert accuracy.iloc[0] > max(65, accuracy["nearest mean"] + 3)


def test_the_tokens_of_a_sure_answer_have_the_signs_that_occlusion_finds(data, pretrained):
    cells = mm.Cohort.read(data / "pbc-blood/manifest.csv", patient="each-row")
    cells = cells.take(cells.table.groupby("label").head(6).index)
    common, rare = cells.split(classes=["basophil", "erythroblast"])
    examples = rare.take(rare.table.groupby("label").head(1).index)
    predictor = mm.adapt(examples, mm.train(common, steps=0, validate=False))
    for by_token, by_square in zip(predictor.explain(examples), predictor.explain(examples, grid=3), strict=True):
        squares = torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(by_token.heat), 3).flatten()
        assert np.corrcoef(squares, by_square.weights)[0, 1] > 0.9
        assert squares[4] * 256 / 9 > by_square.weights.iloc[4] / 3 > 0  # The cell, in the middle square.


def test_a_predictor_with_a_trained_pooling_is_saved_updated_and_batch_free(trained, tmp_path):
    new = spots(3, 2, each=5)
    mm.adapt(new.take(range(6)), trained).save(tmp_path / "p")
    loaded, whole = mm.load(tmp_path / "p", encoder=patches(), model=patches()), mm.adapt(new.take(range(12)), trained)
    queries = new.take(range(12, 15))
    assert torch.allclose(loaded.update(new.take(range(6, 12))).scores(queries), whole.scores(queries), atol=1e-4)
    pixels = trained.encoder.pixels.preprocess(new.source.batch(queries.rows[:1]))
    assert torch.allclose(whole.scorer(trained.encoder.prepare_pixels(pixels)), whole.scores(queries)[:1], atol=1e-3)


@pytest.mark.parametrize("name", ["protonet", "maml", "transformer"])
def test_the_learners_own_loss_trains_the_pooling(name, monkeypatch):
    def projection():
        learner = train(spots(4, 0), name, steps=1, validate=False, optimizer=lambda p: torch.optim.SGD(p, 0.1))
        return learner.encoder.pooling.covariance.projection

    start, loss = torch.eye(16), mm.LEARNERS[name].loss
    assert not torch.equal(projection(), start)
    monkeypatch.setattr(mm.LEARNERS[name], "loss", lambda self, episode: 0 * loss(self, episode))
    assert torch.equal(projection(), start)


def test_every_stage_is_in_the_log_and_resumes(tmp_path):
    class Interrupt(mm.Callback):
        def on_step(self, state):
            if state.stage == "learner":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(spots(4, 0), steps=2, run=tmp_path, callbacks=[Interrupt()])
    resumed = train(spots(4, 0), steps=2, run=tmp_path)
    stages = [json.loads(line)["stage"] for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    record = resumed.record.facts["training"]["stages"]
    assert stages == [name for name, stage in record.items() for _ in range(stage["steps"] + 1)]
    assert list(record) == ["pooling", "weights", "learner"] and same_weights(resumed, train(spots(4, 0), steps=2))


def test_the_learner_that_was_validated_is_returned():
    class Last(mm.Callback):
        def on_end(self, state):
            self.vectors = vectors(state.module)

    learner = train(spots(4, 0), steps=2, validate=spots(3, 2), callbacks=[last := Last()])
    torch.testing.assert_close(vectors(learner), last.vectors)


def test_the_last_stage_trains_on_classes_that_the_whitening_has_not_seen(monkeypatch):
    fit, fitted, checked = mm.Ridge.fit_encoder, {}, []

    def noting(self, cohort):
        fitted[id(self.encoder)] = set(cohort.classes)
        fit(self, cohort)

    def checking(self, episode, loss=mm.Ridge.loss):
        if id(self.encoder) in fitted:
            checked.append(fitted[id(self.encoder)].isdisjoint(episode.support.classes))
        return loss(self, episode)

    monkeypatch.setattr(mm.Ridge, "fit_encoder", noting)
    monkeypatch.setattr(mm.Ridge, "loss", checking)
    train(spots(6, 0), steps=3, validate=False)
    assert checked == [True] * 6


def test_a_frozen_encoder_keeps_its_weights_and_statistics(across, tmp_path):
    encoder = mm.train(spots(3, 3), across, steps=0, validate=False).encoder.requires_grad_(False)
    first, second = (mm.train(spots(4, seed), "maml", encoder=encoder, steps=2) for seed in (5, 6))
    torch.testing.assert_close(vectors(first), vectors(second))
    first.save(tmp_path / "l")
    assert not any(each.requires_grad for each in mm.load(tmp_path / "l", model=patches()).encoder.parameters())


@pytest.mark.parametrize("shots", [1, 3, 10])
def test_across_data_sets_ridge_favours_the_features_that_separate_the_examples(across, shots):
    torch.manual_seed(0)
    (features := torch.randn(3 * shots, across.width)).view(shots, 3, -1)[..., 32:48] += torch.randn(3, 16)
    labels, widths, groups = np.arange(3 * shots) % 3, *zip(*across.encoder.groups, strict=True)
    groups, scales = np.repeat(groups, widths), np.ones(across.width)
    for group in range(5 * (shots > 1)):
        own = features[:, groups == group].numpy().reshape(shots, 3, -1)
        ratio = shots * own.mean(axis=0).var(axis=0, ddof=1).sum() / own.var(axis=0, ddof=1).mean(axis=0).sum()
        scales[groups == group] = max(1 + (ratio - 1) * min(1, 5 / shots), 1.5) ** 2
    assert (scales[32] > scales[0]) == (shots > 1)
    for run in np.split(np.arange(across.width), np.cumsum(widths)[:-1]) if shots > 1 else ():
        scales[run] *= (
            (features[:, run].square().mean() / features[:, run].var(dim=0, correction=0).mean()).sqrt().item()
        )
    x, dense = features.numpy() * scales, torch.eye(3)[labels]
    reference = Ridge(across.log_penalty.exp().item() * x.var(axis=0).sum())
    expected = reference.fit(x, across.target.least_squares_y(dense)).coef_ * scales
    for y in (dense, dense.to_sparse()):
        found = on_vectors(across).adapt(Samples(features, y))["weight"].detach()
        np.testing.assert_allclose(found.T, expected, atol=1e-5)


def test_the_support_set_weighs_the_groups_unless_training_was_on_one_data_set(across, trained, tmp_path):
    across.save(tmp_path / "l")
    loaded, new = mm.load(tmp_path / "l", encoder=patches(), model=patches()), spots(3, 5, each=4)
    assert torch.allclose(*(mm.adapt(new, each).scores(new) for each in (loaded, across)), atol=1e-5)
    assert loaded.record.facts["groups"] and not trained.record.facts["groups"]
    assert mm.adapt(new, encoder=mm.Pretrained(patches(), size=32)).learner.record.facts["groups"]
    assert not mm.train(spots(3, 6), across, steps=3, batch=3, validate=False).record.facts["groups"]


def test_the_fixed_pooling_stays_only_where_training_must_serve_other_modalities(across, trained):
    assert across.encoder.fixed_pooling and across.encoder.pooling
    assert trained.encoder.pooling and not trained.encoder.fixed_pooling


def test_the_vectors_weights_are_learned_on_one_data_set_and_stay_equal_across_several(across, trained):
    assert trained.encoder.whitening.log_weights.any() and trained.encoder.whitening.stretch != 0
    assert not across.encoder.whitening.log_weights.any() and across.encoder.whitening.stretch == 0
    assert across.log_scale != 0


def test_a_bad_picture_is_named_behind_a_trained_pooling(trained, lesions, tmp_path):
    (bad := tmp_path / "bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(mm.InputError, match=r"^[^\n]*bad\.png[^\n]*$"):
        trained.encoder.prepare(mm.Cohort.read(pd.DataFrame({"path": [*lesions.table.path[:2], str(bad)]})))


@pytest.mark.parametrize("label_type", ["number", "multilabel"])
def test_other_types_of_label_train_it_too(label_type):
    pictures = (cohort := spots(4, 0)).source.batch(cohort.rows)
    labels = np.resize([1.0, 2, 3, 4] if label_type == "number" else ["a", "b", "a|b", "none"], 48)
    cohort = mm.Cohort.from_arrays(pictures, labels, label_type=label_type)
    learner = mm.train(cohort, encoder=mm.Pretrained(patches(), size=32), steps=2)
    assert learner.encoder.pooling and mm.adapt(cohort.take(range(12)), learner).scores(cohort).isfinite().all()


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


def test_untrained_a_finding_is_scored_alike_beside_any_other_findings():
    pictures, own = (cohort := spots(4, 0)).source.batch(cohort.rows), np.resize(["a", "", "a", ""], 48)
    scores = []
    for labels in own, np.char.add(own, np.resize(["|b|c", "b|c", "", ""], 48)):
        findings = mm.Cohort.from_arrays(pictures, np.where(labels == "", "none", labels), label_type="multilabel")
        scores.append(mm.adapt(findings, encoder=mm.Pretrained(patches(), size=32)).scores(pictures)[:, 0])
    assert np.corrcoef(scores)[0, 1] > 0.999
