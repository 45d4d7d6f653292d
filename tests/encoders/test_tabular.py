import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metamed as mm
from metamed.encoders.ranges import Ranges

pytestmark = pytest.mark.slow


def ward(count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "patient": [f"p{seed}-{i}" for i in range(count)],
            "label": np.resize(["ill", "well"], count),
            "chol": rng.normal(240, 45, count).round(1),
            "ecog": rng.choice(4, count),
            "blood": rng.choice(["A", "B", "O"], count),
        }
    )


@pytest.fixture(scope="module")
def trained():
    return mm.adapt(mm.Cohort.read(ward(200)).take([]), mm.train(mm.Cohort.read(ward(200)), steps=0))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("training", [True, False])
def test_no_file_names_a_category_of_one_patient(tmp_path, training, known):
    frame = ward(8).assign(who=[f"Zebedee {letter}" for letter in "abcdefgh"])
    visits = pd.concat([frame.assign(chol=frame.chol + visit) for visit in range(8)], ignore_index=True)
    cohort = mm.Cohort.read(visits if known else visits.drop(columns="patient"), features=["who", "chol"])
    (mm.train(cohort, steps=0) if training else mm.adapt(cohort)).save(tmp_path / "model.safetensors")
    assert not any(b"zebedee" in file.read_bytes().lower() for file in tmp_path.iterdir() if file.is_file())


def test_the_categories_of_one_shot_tell_its_classes_apart(tmp_path):
    frame = pd.DataFrame({"skin": ["dry", "oily", "burnt"], "label": list("abc")})
    mm.adapt(mm.Cohort.read(frame)).save(tmp_path / "p")
    assert mm.load(tmp_path / "p").predict(pd.DataFrame({"skin": ["Burnt", "dry", "oily"]})) == list("cab")


@settings(max_examples=8)
@given(st.lists(st.sampled_from("abcdefghijklmnop"), min_size=16, max_size=16), st.integers(2, 15))
def test_updating_equals_adapting_at_once(kinds, cut):
    frame = ward(16).assign(blood=kinds)
    cohort = mm.Cohort.read(frame, features=["chol", "blood"])
    updated, whole = mm.adapt(cohort.take(range(cut))).update(cohort.take(range(cut, 16))), mm.adapt(cohort)
    assert updated.scores(frame).numpy() == pytest.approx(whole.scores(frame).numpy(), abs=1e-5)
    assert updated.learner.encoder.units.bounds[:, 0].equal(whole.learner.encoder.units.bounds[:, 0])


@pytest.mark.parametrize(("column", "value"), [("ecog", 4), ("blood", "AB"), ("chol", 1500.0)])
def test_a_rare_value_is_answered_and_flagged_alone_as_in_a_batch(trained, column, value):
    batch = ward(30, seed=1)
    batch.loc[0, column] = value
    for rows in ([0], [0, 1], [0] * 9, list(range(30))):
        assert trained.predict_proba(batch.iloc[rows])[0] == pytest.approx(trained.predict_proba(batch)[0], abs=1e-5)
        assert trained.unusual(batch.iloc[rows])[0]


def test_a_grid_is_refused_for_rows(trained):
    with pytest.raises(mm.InputError, match="grid="):
        trained.explain(ward(1), grid=4)


def test_a_refusal_names_the_common_categories(trained):
    with pytest.raises(mm.InputError, match=r'"blood" holds other categories .* "a", "b", "o"'):
        trained.predict(ward(20).assign(blood="0 Rh+"))


@pytest.mark.parametrize("factor", [1 / 38.67, 10])
def test_other_units_are_caught_without_training(factor):
    predictor, new = mm.adapt(mm.Cohort.read(ward(12))), ward(40, seed=1)
    other = new.assign(chol=new.chol * factor)
    assert predictor.unusual(other).all() and predictor.unusual(new).mean() < 0.2
    with pytest.raises(mm.InputError, match='Column "chol"'):
        predictor.update(mm.Cohort.read(other))


def test_a_row_with_no_values_is_flagged(trained):
    blank = pd.DataFrame({"chol": [None, 240], "ecog": [None, 1], "blood": [None, "A"]})
    assert trained.unusual(blank).tolist() == mm.adapt(mm.Cohort.read(ward(12))).unusual(blank).tolist() == [1, 0]


@pytest.mark.parametrize("draw", ["normal", "lognormal", "uniform"])
@pytest.mark.parametrize(("rows", "columns"), [(4, 10), (10, 10), (30, 10), (30, 300)])
def test_bounds_from_few_values_flag_few_ordinary_rows(draw, rows, columns):
    values, shares = getattr(np.random.default_rng(0), draw), []
    for _ in range(20):
        (ranges := Ranges()).fit(values(size=(rows, columns)), np.zeros(columns, bool), training=False)
        shares.append(ranges.outside(values(size=(100, columns))).any(axis=1).mean())
    # A few uniform values look like those of a quantity that keeps away from 0.
    assert np.mean(shares) < (0.15 if draw == "uniform" else 0.05)


@given(st.integers(0, 1000), st.sampled_from([3, 20, 60]), st.booleans())
def test_bounds_are_round_and_hold_what_was_shown(seed, rows, training):
    rng, ranges = np.random.default_rng(seed), Ranges()
    values = rng.normal([0, 240, 19_000], [1, 40, 300], (rows, 3)).astype("float32")
    ranges.fit(values, np.zeros(3, bool), training)
    ranges.widen(far := values[:1] * np.float32([37.3, 0.0137, -1]))
    assert not ranges.outside(shown := np.concatenate([values, far])).any()
    assert not np.isin(ranges.bounds, shown).any()
    assert all(np.float32(f"{bound:.3g}") == bound for bound in ranges.bounds[:, :2].numpy().ravel())


def separated(count, seed=0):
    """A ward in which "trop" tells the class, and "chol" does not."""
    frame = ward(count, seed)
    return frame.assign(
        trop=(np.random.default_rng(seed + 9).normal(9, 1, count) + 3 * (frame.label == "ill")).round(2)
    )


@pytest.mark.parametrize("later", ["number", "category"])
def test_an_update_takes_in_a_column_that_was_empty(later, tmp_path):
    frame = separated(20)
    frame["trop"] = (frame.trop if later == "number" else np.where(frame.trop > 10, "high", "low")).copy()
    frame["trop"] = frame.trop.where(frame.index >= 6)
    mm.adapt(mm.Cohort.read(frame.head(6))).save(tmp_path / "p")
    updated, whole = mm.load(tmp_path / "p").update(mm.Cohort.read(frame.tail(14))), mm.adapt(mm.Cohort.read(frame))
    assert updated.scores(frame).numpy() == pytest.approx(whole.scores(frame).numpy(), abs=1e-4)
    assert updated.learner.encoder.schema.fields["trop"] == later


def test_a_doubt_names_the_column_that_is_strange_or_needed():
    predictor = mm.adapt(mm.Cohort.read(separated(40)))
    rows = pd.DataFrame({"chol": [240, None, 6.1, 240, None], "trop": [9, 9, 9, None, None]})
    cohort = predictor.read(rows.assign(ecog=[1, 1, 1, 1, None], blood=[*"AAAA", None]))
    ordinary, harmless, units, needed, blank = predictor.learner.encoder.doubts(cohort)
    assert (ordinary, harmless) == ("", "")
    assert '"chol"' in units and '"trop"' in needed and "Every column" in blank
    assert predictor.unusual(cohort)[2:].all() and predictor.predict(cohort)[-1] is None
    assert '"trop"' in predictor.read(separated(4).assign(trop=None)).reading.notes[0]


def test_a_form_gets_ranges_and_the_choices_that_patients_share():
    frame = ward(60).assign(smoker=["yes", "no", "no"] * 20, home=["own"] * 58 + ["Rose Court"] * 2)
    expected = mm.adapt(mm.Cohort.read(frame)).learner.encoder.expected()
    ends = frame.chol.mean() + np.array([-2, 2]) * frame.chol.std(ddof=0)
    assert list(expected["chol"].values()) == pytest.approx(ends, abs=5)
    assert expected["ecog"] == {"choices": list("0123")}
    assert [expected[name]["choices"] for name in ("blood", "smoker", "home")] == [list("abo"), ["0", "1"], ["own"]]


def test_few_patients_rank_as_well_as_by_logistic_regression():
    table, y = load_diabetes(return_X_y=True)
    y, rng, gains = y > np.median(y), np.random.default_rng(0), []
    for _ in range(8):
        shown = np.concatenate([rng.choice(np.flatnonzero(y == side), 6, replace=False) for side in (0, 1)])
        asked = np.setdiff1d(range(len(y)), shown)
        ours = mm.adapt(mm.Cohort.from_arrays(table[shown], y[shown]), encoder="table").scores(table[asked]).diff()
        peer = make_pipeline(StandardScaler(), LogisticRegression(C=0.1)).fit(table[shown], y[shown])
        gains.append(roc_auc_score(y[asked], ours) - roc_auc_score(y[asked], peer.decision_function(table[asked])))
    assert np.mean(gains) > -0.005


@pytest.mark.parametrize(("first", "read"), [(12, 4000), (45000, 4000 - 25569)])
def test_a_column_named_as_a_date_is_read_as_in_training(first, read, tmp_path):
    rows = ward(40).assign(**{"doses to date": first + 7 * np.random.default_rng(0).permutation(40)})
    mm.adapt(mm.Cohort.read(rows)).save(tmp_path / "model")
    predictor = mm.load(tmp_path / "model")
    for doses in [4000, 4000], [4000, 5]:
        new = ward(2, seed=1).assign(**{"doses to date": doses})
        for cohort in predictor.read(new), mm.Cohort.read(new):
            assert predictor.learner.encoder.frame(cohort)["doses to date"][0] == read
