"""With hundreds of classes, labels are sparse and a sample calibrates. The answers are the same."""

import numpy as np
import pytest
import torch
from toys import blobs, first

import metamed as mm
from metamed.scorers import held_out
from metamed.scorers import support as supports


@pytest.mark.parametrize(("learner", "width"), [("ridge", 8), ("ridge", 700), ("protonet", 8)])
def test_sparse_labels_give_the_same_scores(learner, width, monkeypatch):
    support, queries = first(blobs(260, 3, width=width), 2)
    support = support.take(np.arange(500))  # Unequal classes.
    sparse = mm.adapt(support, learner).scores(queries)
    monkeypatch.setattr(supports, "MANY_CLASSES", 1000)
    torch.testing.assert_close(sparse, mm.adapt(support, learner).scores(queries), atol=1e-3, rtol=1e-3)


def test_a_sample_of_whole_patients_calibrates(monkeypatch):
    monkeypatch.setattr(held_out, "_MOST_HELD", 201)
    support, queries = first(blobs(600, 6, each=2, width=16, noise=0.9), 10)
    predictor = mm.adapt(support, "protonet")
    held = held_out.cross_validated(predictor.scorer, predictor.support)
    assert len(held.rows) == 202 and set(np.unique(held.units, return_counts=True)[1]) == {2}
    stated, truth = predictor.predict_proba(queries), queries.table.label
    assert stated.max(axis=1).mean() == pytest.approx(np.mean(truth == predictor.predict(queries)), abs=0.08)
    sets = predictor.predict_set(queries, 0.9)
    assert np.mean([label in each for label, each in zip(truth, sets, strict=True)]) > 0.85
    assert np.mean(list(map(len, sets))) < 30


def test_a_sensitivity_rests_on_all_of_the_classs_patients(monkeypatch):
    support = blobs(260, 5, width=16)
    whole = mm.adapt(support, "protonet")
    monkeypatch.setattr(held_out, "_MOST_HELD", 2000)
    expected = whole.thresholds({"c7": 0.8})
    monkeypatch.setattr(held_out, "_MOST_HELD", 500)
    assert mm.adapt(support, "protonet").thresholds({"c7": 0.8}) == pytest.approx(expected, rel=0.3)
