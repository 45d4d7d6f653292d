"""A validation cohort sets a predictor's probabilities, sets and thresholds."""

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from scipy.special import expit

import metamed as mm
from metamed.adaptation import presentation

read = mm.Cohort.read


def patients(ill, well, seed, shift=0.0):
    """One marker, whose mean is 2 higher in the ill. So the true log odds are known."""
    sick = np.arange(ill + well) < ill
    marker = np.random.default_rng(seed).normal(10 + 2 * sick + shift).round(4)
    names = [f"{seed}-{number}" for number in range(len(sick))]
    return pd.DataFrame({"marker": marker, "label": np.where(sick, "ill", "well"), "patient": names})


@pytest.fixture(scope="module")
def elsewhere():
    """Adapted at a laboratory whose marker reads higher."""
    return mm.adapt(read(patients(8, 8, seed=0, shift=1)))


@pytest.mark.parametrize("label_type", ["class", "multilabel"])
def test_probabilities_become_the_true_risks_at_the_cohorts_prevalence(label_type):
    def cohort(frame):
        return read(frame.replace("well", "none") if label_type == "multilabel" else frame, label_type=label_type)

    before, new = mm.adapt(cohort(patients(8, 8, seed=0, shift=-1))), patients(50, 150, seed=2)
    after = before.calibrated(cohort(patients(200, 600, seed=1)))
    true_risk = expit(2 * (new.marker - 11) + np.log(1 / 3))
    errors = [abs(each.predict_proba(new)[:, 0] - true_risk).mean() for each in (before, after)]
    assert errors[1] < 0.02 < errors[0] and after.prevalence["ill"] == 0.25


def test_a_threshold_is_saved_and_used_in_every_way(elsewhere, tmp_path):
    validation, new = read(patients(150, 150, seed=1)), patients(600, 600, seed=2)
    elsewhere.save(tmp_path / "sent", updatable=False)
    mm.load(tmp_path / "sent").calibrated(validation, sensitivity={"ill": 0.97}).save(tmp_path / "p")
    (tmp_path / "p.private").unlink()
    predictor = mm.load(tmp_path / "p")
    answers = predictor.predict(new)
    assert np.mean(np.array(answers[:600]) == "ill") == pytest.approx(0.97, abs=0.025)
    assert ((predictor.predict_proba(new)[:, 0] >= predictor.thresholds()["ill"]) == (np.array(answers) == "ill")).all()
    table = presentation.table(predictor, predictor.read(new), presentation.Columns(coverage=0.5))
    assert table.prediction.tolist() == answers
    assert table.possible.tolist() == list(map("|".join, sets := predictor.predict_set(new, 0.5)))
    assert all(answer in kept for answer, kept in zip(answers, sets, strict=True))
    assert predictor.thresholds(threshold={"ill": 0.5}) == {"ill": 0.5} and "probability of" in predictor._repr_html_()


def test_drift_is_measured_from_the_validation_cohort(tmp_path):
    def cohort(count, seed, shift):
        rows = np.random.default_rng(seed).normal(size=(count, 3)) + np.array([0, shift, 0])
        rows[::2, 0] += 3
        return mm.Cohort.from_arrays(rows, ["ill", "well"] * (count // 2), patients=np.arange(count) + 1000 * seed)

    mm.adapt(cohort(6, 0, shift=1)).calibrated(cohort(300, 1, shift=0)).save(tmp_path / "p", updatable=False)
    predictor = mm.load(tmp_path / "p")
    assert [predictor.drift(cohort(100, 2, shift)).shifted for shift in (0, 1)] == [False, True]


def test_drift_is_measured_from_the_examples_if_the_validation_cohort_is_too_small(elsewhere, tmp_path):
    elsewhere.save(tmp_path / "p", updatable=False)
    validation, batch = read(patients(2, 2, seed=1)), patients(30, 30, seed=2, shift=-2)
    for predictor in elsewhere, mm.load(tmp_path / "p"):
        assert predictor.calibrated(validation).drift(batch) == elsewhere.drift(batch)


def test_a_model_file_holds_no_vector_of_the_only_validation_patient_of_a_class(tmp_path):
    def cohort(seed, labels):
        rows = np.random.default_rng(seed).normal(size=(len(labels), 6))
        return mm.Cohort.from_arrays(rows, list(labels), patients=np.arange(len(labels)) + 100 * seed)

    validation = cohort(1, "ab" * 8 + "c")
    predictor = mm.adapt(cohort(0, "abc" * 5)).calibrated(validation)
    predictor.save(tmp_path / "p")
    vector = predictor.learner.embed(validation, predictor.learner.encoder.plain_vectors)[-1]
    means = load_file(tmp_path / "p")["drift.means"]
    assert len(means) > 2 and (means - vector).norm(dim=1).min() > 0.1


def test_patients_serve_one_purpose(elsewhere):
    with pytest.raises(mm.InputError, match="same patients"):
        elsewhere.calibrated(read(patients(8, 8, seed=0, shift=1)))
    validation = read(patients(20, 20, seed=1))
    with pytest.raises(mm.InputError, match="same"):
        mm.evaluate(validation, elsewhere.calibrated(validation))


def test_an_update_calibrates_again_without_its_new_examples(elsewhere, tmp_path):
    validation, wanted = read(patients(40, 40, seed=1)), {"sensitivity": {"ill": 0.9}}
    elsewhere.calibrated(validation, **wanted).save(tmp_path / "p")
    updated = mm.load(tmp_path / "p").update(validation.take(range(5)))
    expected = elsewhere.update(validation.take(range(5))).calibrated(validation.take(range(5, 80)), **wanted)
    assert updated.thresholds() == pytest.approx(expected.thresholds()) and updated.accuracy["patients"] == 75


def test_intervals_come_from_the_validation_errors():
    def cohort(count, seed, noise):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(count, 2))
        return mm.Cohort.from_arrays(x, x[:, 0] + rng.normal(0, noise, count))

    predictor, validation, new = mm.adapt(cohort(20, 0, 0.5)), cohort(300, 1, 2), cohort(500, 2, 2)
    low, high = predictor.calibrated(validation).predict_interval(new).T
    assert new.column("label").astype(float).between(low, high).mean() == pytest.approx(0.9, abs=0.04)
    with pytest.raises(mm.InputError, match="sensitivity= is not for"):
        predictor.calibrated(validation, sensitivity={"value": 0.9})


@pytest.mark.slow
def test_a_class_of_few_patients_is_covered_beside_a_large_one():
    new, sets = patients(100, 100, seed=99), []
    for seed in range(8):
        sets += mm.adapt(read(patients(3, 40, seed))).predict_set(new)
    covered = np.reshape([label in kept for label, kept in zip([*new.label] * 8, sets, strict=True)], (8, 2, 100))
    ill, well = covered.mean(axis=(0, 2))
    assert ill >= 0.9 and well == pytest.approx(0.9, abs=0.04)
