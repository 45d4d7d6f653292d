import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score
from toys import GENERAL_LEARNERS

import metamed as mm

NAMES = np.array(["effusion", "mass", "nodule"])


def films(count=200, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random((count, 3)) < [0.5, 0.25, 0.12]
    x = np.c_[3.0 * y, np.zeros((count, 3))] + rng.normal(size=(count, 6))
    labels = ["|".join(NAMES[row]) or "No Finding" for row in y]
    return mm.Cohort.from_arrays(x, labels, label_type="multilabel", patients=np.arange(count) + 1000 * seed), y


def test_findings_are_read_in_one_spelling():
    labels = ["Mass | effusion", "effusion|mass|mass", "no_finding", None, "mass"]
    cohort = mm.Cohort.read(pd.DataFrame({"label": labels, "age": range(5)}), label_type="multilabel")
    assert cohort.table.label.fillna("?").tolist() == ["effusion|mass", "effusion|mass", "no finding", "?", "mass"]
    assert cohort.classes == ("effusion", "mass")
    assert mm.Cohort.from_arrays(np.eye(3), [[1, 1], [0, 0], [0, 1]]).table.label.tolist() == ["0|1", "no finding", "1"]


def test_another_separator_is_named():
    with pytest.raises(mm.InputError, match=r'"mass; effusion".*Put "\|"'):
        mm.Cohort.read(pd.DataFrame({"label": ["mass; effusion", "mass"], "age": [1, 2]}), label_type="multilabel")


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_every_learner_finds_each_finding(name):
    (cohort, _), (others, truth) = films(80), films(seed=1)
    trained = mm.train(films(seed=2)[0], name, steps=2, episodes={"shots": 20, "queries": 20}, validate=False)
    predictor = mm.adapt(cohort, trained, keep_known=False)
    assert predictor.classes == NAMES.tolist()
    assert roc_auc_score(truth, predictor.predict_proba(others)) > 0.88


def test_predictions_weigh_cases_and_others_equally_until_a_prevalence_is_given():
    (cohort, _), (others, truth) = films(), films(1000, seed=1)
    predictor = mm.adapt(cohort)
    found = np.array([np.isin(NAMES, each) for each in predictor.predict(others)])
    assert (found == (predictor.predict_proba(others) > 0.5)).all()
    assert recall_score(truth, found, average=None).min() > 0.85
    rare = mm.adapt(cohort, prevalence={"nodule": 0.12}).predict_proba(others)
    assert rare[:, 2].mean() == pytest.approx(truth[:, 2].mean(), abs=0.04)


def test_training_findings_are_known_without_examples(tmp_path):
    learner, (others, truth) = mm.train(films()[0], steps=2), films(seed=1)
    for count in (0, 3):
        mm.adapt(films(seed=2)[0].take(range(count)), learner).save(tmp_path / "p.safetensors")
        assert roc_auc_score(truth, mm.load(tmp_path / "p.safetensors").predict_proba(others)) > 0.95


def test_a_finding_that_every_example_has_is_refused():
    cohort, y = films()
    with pytest.raises(mm.InputError, match='Every example has "mass"'):
        mm.adapt(cohort.take(y[:, 1]))


@pytest.mark.slow
def test_the_reports_figures_are_scikit_learns(tmp_path):
    (cohort, _), (others, truth) = films(30), films(seed=1)
    predictor = mm.adapt(cohort)
    figure = mm.evaluate(others, predictor).to_frame().set_index(["metric", "of"])
    chances = predictor.predict_proba(others)
    assert figure.value["AUROC", ""] == pytest.approx(100 * roc_auc_score(truth, chances))
    assert figure.value["AUROC", "mass"] == pytest.approx(100 * roc_auc_score(truth[:, 1], chances[:, 1]))
    assert figure.value["sensitivity", "mass"] == pytest.approx(100 * (chances[truth[:, 1], 1] > 0.5).mean())
    rng = np.random.default_rng(0)
    resampled = [roc_auc_score(truth[rows], chances[rows]) for rows in rng.integers(200, size=(100, 200))]
    assert figure.high["AUROC", ""] - figure.low["AUROC", ""] == pytest.approx(392 * np.std(resampled), rel=0.35)
    (report := mm.evaluate(others, shots=(4, 30), count=5)).save(tmp_path / "r.html")
    assert "logistic regression" in str(report) and "By finding" in (tmp_path / "r.html").read_text()
