import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import GENERAL_LEARNERS

import metamed as mm


def visits(patients=30, each=12, seed=0, noise=0.3):
    """Each patient has a level of their own and responds to the dose in their own way. All worsen by 0.05 a day."""
    rng = np.random.default_rng(seed)
    patient, day = np.arange(patients).repeat(each), np.tile(np.arange(each) * 10, patients)
    dose = rng.normal(size=len(day))
    score = 50 + 8 * rng.normal(size=patients)[patient] + 0.05 * day + 2 * rng.normal(size=patients)[patient] * dose
    columns = {"patient": [f"p{seed}-{number}" for number in patient], "day": day, "dose": dose}
    return pd.DataFrame(columns | {"score": score + noise * rng.normal(size=len(day))})


def read(frame, **options):
    return mm.Cohort.read(frame, label="score", label_type="number", **options)


@pytest.fixture(scope="module")
def learner():
    return mm.train(read(visits(60)), steps=100, lr=0.03)


def test_numbers_are_read_as_a_spreadsheet_wrote_them(tmp_path):
    (sheet := tmp_path / "a.csv").write_text("patient;Visit date;dose;score\na;2024-03-01;1,5;12,25\na;2024-01-01;2;\n")
    cohort = read(sheet)
    assert cohort.table.label.astype(float).tolist()[0] == 12.25 and len(cohort.labelled()) == 1
    assert cohort.table.time.diff()[1] == -60 and cohort.classes == ()
    sheet.write_text("patient,dose,score\na,1,12\nb,2,severe\nc,2,3\n")
    with pytest.raises(mm.InputError, match=r"Row 3 .* .severe."):
        read(sheet)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6)), min_size=8, max_size=40), st.integers(1, 3))
def test_support_records_are_one_patients_and_earlier_than_the_queries(records, shots):
    patient, time = np.array(records).T
    cohort = mm.Cohort.from_arrays(np.zeros((len(time), 1)), time + 0.5, patients=patient, times=time)
    possible = any(np.sum(time[patient == each] < time[patient == each].max()) >= shots for each in set(patient))
    if not possible:
        with pytest.raises(mm.InputError, match="No patient has"):
            mm.PatientEpisodes(cohort, shots=shots)
        return
    for support, query in mm.PatientEpisodes(cohort, shots=shots, count=10):
        assert len({*patient[support.rows], *patient[query.rows]}) == 1 and len(set(support.rows)) == shots
        assert time[support.rows].max() < time[query.rows].min()
        assert support.y[:, 0].tolist() == (time[support.rows] + 0.5).tolist()


def test_records_without_times_are_refused_until_the_user_says_so():
    frame = visits().rename(columns={"day": "t"})
    with pytest.raises(mm.InputError, match="no column of times"):
        mm.evaluate(read(frame))
    assert "A new patient" in str(mm.evaluate(read(frame, time="none"), count=5))


def test_a_column_that_repeats_the_number_is_refused():
    with pytest.raises(mm.InputError, match='"subscore" gives the label away'):
        mm.train(read((frame := visits()).assign(subscore=frame.score / 2 + frame.dose / 10)))


def test_the_trend_is_the_slope_within_patients():
    frame = visits(100, noise=0.1).drop(columns="dose").assign(score=lambda f: 0.05 * f.day)
    level = pd.factorize(frame.patient)[0]
    # Patients who come later are milder, so the slope over all rows has the wrong sign.
    frame = frame.assign(day=frame.day + 3.0 * level, score=frame.score - 1.0 * level)
    predictor = mm.adapt(read(frame).take([]), mm.Ridge().fit(read(frame)))
    assert np.polyfit(frame.day, frame.score, 1)[0] < 0
    assert np.diff(predictor.predict(pd.DataFrame({"day": [100, 200]})))[0] == pytest.approx(5, rel=0.05)


@pytest.mark.slow
def test_a_new_patient_is_predicted_within_the_interval(learner):
    report = mm.evaluate(read(visits(40, seed=1)), learner, shots=3, count=80).to_frame()
    figure = report.set_index(["learner", "metric", "of"]).value
    assert figure["ridge", "mean absolute error", ""] < 0.5 * figure["support mean", "mean absolute error", ""]
    assert 80 < figure["ridge", "within the 90% interval", ""] < 99
    gain = figure["support mean", "mean absolute error", ""] - figure["ridge", "mean absolute error", ""]
    assert figure["ridge", "gain", "support mean"] == pytest.approx(gain)


def test_the_reports_error_is_the_predictors(learner, tmp_path):
    cohort = read(visits(4, seed=2))
    predictor, others = mm.adapt(cohort.take(range(5)), learner), cohort.take(range(12, 48))
    report = mm.evaluate(others, predictor)
    errors = np.abs(predictor.predict(others) - others.table.label.astype(float))
    assert report.to_frame().value[0] == pytest.approx(errors.mean())
    for name in ("r.json", "r.html", "r.csv"):
        report.save(tmp_path / name)
    assert json.loads((tmp_path / "r.json").read_text())["data"]["classes"] == {}


def test_a_saved_predictor_gives_the_same_numbers_and_can_be_updated(learner, tmp_path):
    cohort = read(visits(1, seed=3))
    mm.adapt(cohort.take(range(3)), learner).save(tmp_path / "p.safetensors")
    updated = mm.load(tmp_path / "p.safetensors").update(cohort.take(range(3, 6)))
    at_once = mm.adapt(cohort.take(range(6)), learner)
    np.testing.assert_allclose(updated.predict_interval(cohort), at_once.predict_interval(cohort), rtol=1e-5)
    with pytest.raises(mm.InputError, match="predict_interval"):
        updated.predict_proba(cohort)


def test_intervals_are_unbounded_without_evidence():
    cohort = read(visits(30, each=1))
    assert np.isinf(mm.adapt(cohort.take(range(5))).predict_interval(cohort)).all()
    assert np.isfinite(mm.adapt(cohort).predict_interval(cohort)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERAL_LEARNERS)
def test_every_learner_regresses(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 3)).astype("float32")
    taught, new = (mm.Cohort.from_arrays(x, sign * x[:, 0] + 100.5) for sign in (0.1, -5))
    trained = mm.train(taught, name, steps=2, episodes={"shots": 10}, validate=False)
    for learner in (name, trained):
        predicted = mm.adapt(new.take(range(40)), learner).predict(x[40:])
        assert np.corrcoef(predicted, -x[40:, 0])[0, 1] > 0.6 and abs(predicted.mean() - 100.5) < 3


@pytest.mark.slow
def test_maml_adapts_to_sinusoids():
    """Finn et al., 2017: amplitudes from 0.1 to 5, phases from 0 to pi, inputs from -5 to 5, two layers of 40."""

    def waves(count, seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-5, 5, (count, 20))
        y = rng.uniform(0.1, 5, (count, 1)) * np.sin(x - rng.uniform(0, np.pi, (count, 1)))
        return mm.Cohort.from_arrays(x.reshape(-1, 1), y.ravel(), patients=np.arange(count).repeat(20) + seed * 10_000)

    def error(learner):
        test, errors = waves(40, 1), []
        for start in range(0, len(test), 20):
            support, query = (test.take(range(first, first + 10)) for first in (start, start + 10))
            errors.append((mm.adapt(support, learner).predict(query) - query.table.label.astype(float)) ** 2)
        return np.mean(errors)

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU())
    episodes = mm.PatientEpisodes(waves(500, 0), shots=10, ordered=False)
    maml = mm.MAML(network, inner_steps=2, test_steps=10, inner_lr=0.1)
    before, after = (mm.train(episodes, maml, steps=steps, batch=8, lr=0.01, validate=False) for steps in (0, 300))
    # A wave's variance is 4.2 on average, which is the error of any one curve for all.
    assert error(after) < 1.0 < 2.5 < error(before)


def test_one_patient_may_be_out_of_range_but_not_all_of_several(learner):
    far = visits(2, seed=5).assign(dose=lambda frame: frame.dose + 30)
    assert np.isfinite(mm.adapt(read(far[:3]), learner).predict(far[3:6])).all()
    with pytest.raises(mm.InputError, match='Column "dose"'):
        mm.adapt(read(far), learner)


def test_one_extreme_patient_is_evaluated_and_a_cohort_in_other_units_is_refused(learner):
    frame = visits(8, seed=1)
    frame.loc[(frame.patient == "p1-0") & (frame.day >= 30), "dose"] += 50
    errors = mm.evaluate(read(frame), learner, shots=3, count=40).to_frame().query("metric == 'mean absolute error'")
    assert {"ridge", "not adapting"} <= set(errors.learner) and errors.value.notna().all()
    with pytest.raises(mm.InputError, match='Column "dose"'):
        mm.evaluate(read(frame.assign(dose=100 * frame.dose)), learner, shots=3, count=2, baselines=False)
