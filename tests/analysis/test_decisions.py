import numpy as np
import pytest
from served import ward

import metamed as mm

pytestmark = pytest.mark.slow

NEW = ward(900, seed=99, noise=2)


def test_a_patients_answer_is_that_of_their_mean_scores():
    predictor, visits = mm.adapt(mm.Cohort.read(ward(30))), NEW[:60].assign(patient=np.resize(list("cabde"), 60))
    means = predictor.scores(visits).view(12, 5, 3).mean(dim=0)
    expected = dict(zip("cabde", np.array(predictor.classes)[means.argmax(dim=1)], strict=True))
    assert list(predictor.predict(visits, per_patient=True).items()) == list(expected.items())
    with pytest.raises(mm.InputError, match="each input's patient"):
        predictor.predict(visits.drop(columns="patient"), per_patient=True)


def test_a_wanted_sensitivity_is_reached_on_new_patients():
    found, new = [], mm.Cohort.read(NEW)
    for seed in range(12):
        predictor = mm.adapt(mm.Cohort.read(ward(90, seed, noise=2)))
        answers = [np.array(predictor.predict(new, sensitivity=each)) for each in (None, {"gout": 0.9})]
        found.append([(each == "gout")[NEW.label == "gout"].mean() for each in answers])
    assert np.mean(found, axis=0) == pytest.approx([0.7, 0.9], abs=0.08) and np.mean(found, axis=0)[1] > 0.87
    least = predictor.thresholds({"gout": 0.9})["gout"]
    assert np.array_equal(answers[1] == "gout", predictor.predict_proba(new)[:, 1] >= least)


def test_a_threshold_decides_a_finding_and_leaves_the_others():
    frame = ward(40).assign(label=lambda rows: rows.label.map({"flu": "flu", "gout": "flu|gout", "well": "none"}))
    predictor = mm.adapt(mm.Cohort.read(frame, label_type="multilabel"))
    found = [[name in each for name in predictor.classes] for each in predictor.predict(NEW, threshold={"gout": 0.8})]
    assert np.array_equal(found, predictor.predict_proba(NEW) >= [0.5, 0.8])


def test_a_sensitivity_needs_patients_enough_and_no_companion_file(tmp_path):
    (predictor := mm.adapt(mm.Cohort.read(ward(15)))).save(tmp_path / "p", updatable=False)
    assert mm.load(tmp_path / "p").thresholds({"flu": 0.83}) == predictor.thresholds({"flu": 0.83})
    with pytest.raises(mm.InputError, match=r"needs 19 .* had 5 .* at most 0\.83"):
        predictor.predict(NEW, sensitivity={"flu": 0.95})


def test_the_interval_of_accuracy_holds_the_true_one():
    new, covered = mm.Cohort.read(NEW), []
    for seed in range(20):
        predictor = mm.adapt(mm.Cohort.read(ward(36, seed, noise=2)))
        true = np.mean(NEW.label == predictor.predict(new))
        covered.append(predictor.accuracy["low"] < true < predictor.accuracy["high"] < predictor.accuracy["low"] + 0.45)
    assert np.mean(covered) >= 0.85
