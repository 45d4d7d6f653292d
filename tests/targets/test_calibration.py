"""Probabilities mean what they say, however little the support set can show."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import blobs, first

import metamed as mm
from metamed.scorers.repeats import repeat_visits
from metamed.targets.calibration import fitted_scale


def overconfidence(predictor, queries):
    stated = predictor.predict_proba(queries)
    return stated.max(1).mean() - np.mean(np.array(predictor.classes)[stated.argmax(1)] == queries.table.label)


@pytest.mark.parametrize("ways", [2, 5])
def test_one_shot_with_no_training_is_not_too_sure(ways):
    tasks = [first(blobs(ways, 40, noise=3, seed=seed), 1) for seed in range(8)]
    assert np.mean([overconfidence(mm.adapt(support), queries) for support, queries in tasks]) < 0.12


@given(seed=st.integers(0, 99), size=st.sampled_from([0.0, 1.0, 100.0]))
def test_rounding_errors_are_not_scaled_up(seed, size):
    scores = size + 1e-7 * max(size, 1) * torch.randn(12, 2, generator=torch.Generator().manual_seed(seed))
    assert fitted_scale(scores, torch.eye(2).repeat(6, 1), 12) == 1


@given(seed=st.integers(0, 99), true=st.floats(0.3, 3))
def test_the_scale_of_calibrated_scores_is_found(seed, true):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(3000, 3, generator=generator)
    y = torch.eye(3)[torch.multinomial((true * scores).softmax(1), 1, generator=generator)[:, 0]]
    assert fitted_scale(scores, y, 3000) == pytest.approx(true, rel=0.12, abs=0.07)


def test_visits_are_found_and_strangers_are_not():
    rng = np.random.default_rng(0)
    people, classes = rng.normal(size=(8, 10)), np.arange(24) // 12
    visits = repeat_visits(torch.tensor(people.repeat(3, axis=0) + rng.normal(0, 0.05, (24, 10))), classes)
    assert pd.factorize(visits)[0].tolist() == np.arange(8).repeat(3).tolist()
    for width in (1, 2, 10):
        assert len(set(repeat_visits(torch.tensor(rng.normal(size=(200, width))), np.arange(200) % 2))) > 180


def test_unnamed_visits_are_calibrated_as_named_ones():
    support, queries = first(blobs(2, 50, noise=2), 4)
    rows = support.source.array[support.rows].repeat(3, axis=0)
    rows, labels = rows + np.random.default_rng(0).normal(0, 0.05, rows.shape), support.table.label.repeat(3)
    unnamed, named = (mm.Cohort.from_arrays(rows, labels, patients=ids) for ids in (None, np.arange(8).repeat(3)))
    assert mm.adapt(unnamed).predict_proba(queries) == pytest.approx(mm.adapt(named).predict_proba(queries))


@pytest.mark.slow
def test_a_pool_of_one_class_does_not_move_a_site_that_is_like_the_others():
    learner, new = mm.train(blobs(2, 200, noise=1.5, sites=4, shift=2.0), steps=0), blobs(2, 400, noise=1.5, seed=1)
    pool = new.take((new.table.label == "c0") | (new.table.index < 30)).without_labels()
    plain, pooled = (mm.adapt(new.take([]), learner, unlabelled=each).predict(new) for each in (None, pool))
    assert np.mean(pooled == new.table.label) > np.mean(plain == new.table.label) - 0.015
