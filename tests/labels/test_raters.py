import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import blobs

import metamed as mm


def rated(right, cases=2000, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(cases) < 0.3
    said = truth[:, None] == (rng.random((cases, len(right))) < right)
    return truth, said, pd.DataFrame(np.where(said, "ill", "well"))


def test_dawid_skene_finds_the_posterior_of_known_raters():
    right = np.array([0.95, 0.8, 0.6, 0.6, 0.55])
    truth, said, ratings = rated(right)
    odds = 0.3 / 0.7 * np.where(said, right / (1 - right), (1 - right) / right).prod(axis=1)
    weighed, voted = (mm.combine_labels(ratings, method).ill for method in ("dawid-skene", "vote"))
    assert np.abs(weighed - odds / (1 + odds)).mean() < 0.06
    assert ((weighed > 0.5) == truth).mean() > ((voted > 0.5) == truth).mean() + 0.05


def test_anonymous_raters_may_be_in_any_order():
    ratings = rated([0.9, 0.8, 0.7], 100)[2]
    shuffled = pd.DataFrame(np.random.default_rng(0).permuted(ratings.to_numpy(), axis=1))
    pd.testing.assert_frame_equal(*(mm.combine_labels(each, anonymous=True) for each in (ratings, shuffled)))


@pytest.mark.slow
@given(st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=3, max_size=3), max_size=20))
def test_rated_cases_get_probabilities_and_others_none(rows):
    ratings = pd.DataFrame([["a", "b", None], *rows])
    sums = mm.combine_labels(ratings).sum(axis=1, skipna=False)
    assert (sums.isna() == ratings.isna().all(axis=1)).all() and np.allclose(sums.dropna(), 1)


def test_a_soft_label_counts_for_each_class_by_its_share(tmp_path):
    cohort = blobs(2, 3)
    chances = pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1], 6), columns=["x", "y"])
    predictor = mm.adapt(cohort.with_labels(chances), "protonet")
    features = predictor.learner.embed(cohort).detach().numpy()
    expected = (chances / chances.sum()).to_numpy().T @ features
    np.testing.assert_allclose(predictor.scorer.state["learner.prototypes"], expected, atol=1e-5)
    mm.adapt(cohort.with_labels(chances).take(range(5)), "protonet").save(tmp_path / "p.safetensors")
    updated = mm.load(tmp_path / "p.safetensors").update(cohort.with_labels(chances).take([5]))
    np.testing.assert_allclose(updated.scorer.state["learner.prototypes"], expected, atol=1e-5)


def test_raters_columns_become_labels_and_are_no_features():
    frame = pd.DataFrame(
        {"Dr A": ["ill", "Well", None, None], "Dr B": ["ill", "well", "well", None], "age": [1, 2, 3, 4]}
    )
    cohort = mm.Cohort.read(frame, raters=["Dr A", "Dr B"])
    assert cohort.table.label.fillna("?").tolist() == ["ill", "well", "well", "?"]
    assert list(cohort.source.columns) == ["age"] and 0.5 < cohort.soft_labels[0]["ill"] < 1
    hidden = cohort.without_labels()
    assert not any(hidden.soft_labels) and not {"Dr A", "soft label"} & set(hidden.table)
    with pytest.raises(mm.InputError, match="sum to 1"):
        cohort.with_labels(pd.DataFrame({"ill": [1, 2, 3, 4]}))
