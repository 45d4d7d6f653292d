"""Adapting with unlabelled inputs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.semi_supervised import LabelSpreading
from toys import GENERAL_LEARNERS, accuracy, blobs, first

import metamed as mm
from metamed.scorers.pool import s3vm
from metamed.scorers.pool.co_training import co_training
from metamed.scorers.pool.propagation import propagation
from metamed.scorers.pool.steps import shared_out

METHODS = ("propagation", "soft-kmeans", "self-training", "co-training", "s3vm")


def gain(method, counts, draws=12):
    """At one shot of three classes. `counts` are the pool's of those three, and of two others."""
    found = []
    for seed in range(draws):
        cohort = blobs(5, 100, width=40, noise=1.8, seed=seed)
        label, turn = cohort.table.label, cohort.table.groupby("label").cumcount()
        own = label < "c3"
        pool = cohort.take((turn >= 40) & (turn < 40 + label.str[1].astype(int).map(dict(enumerate(counts)))))
        scores = [
            accuracy(
                mm.adapt(cohort.take(own & (turn == 0)), encoder="embeddings", unlabelled=pool, pool_method=each),
                cohort.take(own & (turn > 0) & (turn < 40)),
            )
            for each in (method, "none")
        ]
        found.append(scores[0] - scores[1])
    return np.mean(found)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_an_even_pool_helps_and_others_do_little_harm(method):
    assert gain(method, [30, 30, 30, 0, 0]) > 0.05
    assert gain(method, [50, 2, 2, 0, 0]) > (-0.05 if method in ("co-training", "s3vm") else -0.02)
    assert gain(method, [15, 15, 15, 40, 40]) > 0


def test_propagation_is_scikit_learns_on_the_same_graph():
    x = np.random.default_rng(0).normal(size=(30, 5)) + 1
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    alike = unit @ unit.T - 3 * np.eye(30)
    edges = alike * (alike >= np.sort(alike, axis=0)[-7])
    theirs = LabelSpreading(kernel=lambda *_: edges + edges.T, alpha=0.7, max_iter=500, tol=1e-10)
    ours = propagation(torch.from_numpy(x), torch.eye(3).double())
    expected = theirs.fit(x, [0, 1, 2] + [-1] * 27).label_distributions_[3:]
    np.testing.assert_allclose(ours / ours.sum(dim=1, keepdim=True), expected, atol=1e-5)


def test_the_s3vm_ends_at_a_minimum_of_its_objective():
    x = torch.nn.functional.normalize(torch.tensor(blobs(3, 10, noise=1).source.array).double())
    weights = (x.T @ s3vm.coefficients(x @ x.T, torch.eye(3).double())).requires_grad_()
    scores = x @ weights
    hinges = torch.nn.MultiMarginLoss(p=2, reduction="none")(scores, torch.cat([torch.arange(3), scores[3:].argmax(1)]))
    loss = hinges[:3].sum() + 3 * s3vm.POOL_WEIGHTS[-1] * hinges[3:].mean()
    (s3vm.PENALTY / 2 * weights.square().sum() + 3 / 2 * loss / 2).backward()  # torch's is a mean over the 3 classes.
    assert weights.grad.norm() < 1e-3 * weights.norm()


def test_in_co_training_each_view_learns_from_the_others_guesses():
    x = blobs(2, 40, noise=1.5).source.array.astype(float)
    views, guesses = [x[:, :3], x[:, 3:]], [np.zeros((78, 2))] * 2

    def fitted(view, guessed):
        labels = np.vstack([np.eye(2), guessed / 2])
        rows = labels.any(axis=1)
        weights = (labels / labels.sum(axis=0)).sum(axis=1)[rows]
        model = Ridge(0.5 * np.trace(np.cov(view[rows].T, aweights=weights, bias=True)))
        return model.fit(view[rows], labels[rows] > 0, weights).predict(view[2:])

    def surest(scores, count):
        return (scores >= np.sort(scores, axis=0)[-count]) & (scores == scores.max(axis=1, keepdims=True))

    for count in (4, 8, 12, 16):
        one, other = map(fitted, views, guesses)
        guesses = [surest(other, count), surest(one, count)]
    expected = one.clip(0) * other.clip(0) * surest(one + other, 16)
    np.testing.assert_allclose(co_training(torch.tensor(x), torch.eye(2).double(), [3, 5]), expected, atol=1e-6)


@given(st.integers(0, 1000), st.floats(0, 50))
def test_no_row_counts_for_more_than_an_example_and_no_class_for_more_than_its_amount(seed, amount):
    worth = shared_out(torch.from_numpy(np.random.default_rng(seed).exponential(size=(12, 3)) ** 3), amount)
    assert worth.min() >= 0 and worth.sum(dim=1).max() <= 1 + 1e-9 and worth.sum(dim=0).max() <= amount + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_every_learner_takes_a_pool_and_answers_each_query_by_itself(name):
    support, others = first(blobs(3, 20, noise=0.4), 2)
    predictor = mm.adapt(support, name, unlabelled=others.take(range(30)).without_labels())
    queries = others.take(range(30, 54))
    assert accuracy(predictor, queries) > 0.9
    torch.testing.assert_close(predictor.scores(queries.take([3]))[0], predictor.scores(queries)[3], atol=1e-3, rtol=0)


def test_the_pools_own_labels_are_not_read_and_it_survives_saving(tmp_path):
    support, pool = first(blobs(3, noise=1.5), 2)
    hidden, shown = (mm.adapt(support.take(range(3)), unlabelled=each) for each in (pool.without_labels(), pool))
    assert torch.equal(hidden.scores(pool), shown.scores(pool))
    hidden.save(tmp_path / "p")
    updated = mm.load(tmp_path / "p").update(support.take(range(3, 6)))
    torch.testing.assert_close(updated.scores(pool), mm.adapt(support, unlabelled=pool).scores(pool))


def test_positives_alone(tmp_path):
    cohort = blobs(6, 40, width=20, noise=1)
    positive, turn = cohort.table.label == "c0", cohort.table.groupby("label").cumcount()
    support, pool = cohort.take(positive & (turn < 4)), cohort.take((turn >= 4) & (turn < 24)).without_labels()
    mm.adapt(support, encoder="embeddings", unlabelled=pool).save(tmp_path / "p")
    predictor = mm.load(tmp_path / "p")
    assert predictor.classes == ["c0", "other"]
    assert accuracy(predictor, cohort.with_labels(np.where(positive, "c0", "other")).take(turn >= 24)) > 0.9
    with pytest.raises(mm.InputError, match="at least 10"):
        mm.adapt(support, unlabelled=pool.take(range(3)))


@pytest.mark.slow
def test_a_transductive_report_differs_and_says_so():
    cohort, learner = blobs(3, 20, width=40, noise=1.8), mm.Ridge("embeddings")
    plain, told = (mm.evaluate(cohort, learner, shots=1, count=15, transductive=each) for each in (False, True))
    assert told.figures[0]["value"] > plain.figures[0]["value"] + 3 and "Transductive" in str(told)
