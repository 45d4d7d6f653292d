from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import accuracy, blobs, first

import metamed as mm
from metamed.scorers.site import AdaptationSettings, Site
from metamed.training.sites import SiteTrial


@pytest.fixture(scope="module")
def learner():
    """Knows c0 to c3."""
    return mm.train(blobs(6, 40).split(classes=["c4", "c5"])[0], steps=5)


def of(cohort, *numbers):
    return cohort.take(cohort.table.label.isin([f"c{number}" for number in numbers]))


@pytest.mark.slow
def test_known_classes_match_by_name(learner):
    cohort = first(blobs(seed=1), 3)[0]
    known = ["c0", "c1", "c2", "c3"]
    assert mm.adapt(of(cohort, 1), learner).classes == mm.adapt(cohort.take([]), learner).classes == known
    assert mm.adapt(of(cohort, 4, 5), learner).classes == ["c4", "c5"]
    assert mm.adapt(first(blobs(2, prefix="C", seed=1), 3)[0], learner).classes == known
    with pytest.raises(mm.InputError, match=r'knows "c3" from training, but not "c4".*keep_known=.*rename='):
        mm.adapt(of(cohort, 3, 4), learner)
    assert mm.adapt(of(cohort, 3, 4), learner, keep_known=True).classes == [*known, "c4"]
    assert mm.adapt(of(cohort, 3, 4), learner, keep_known=False).classes == ["c3", "c4"]
    assert mm.adapt(of(cohort, 3, 4), learner, rename={"c4": "c0"}).classes == known
    with pytest.raises(mm.InputError, match="needs 2 classes"):
        mm.adapt(of(cohort, 4), learner)
    with pytest.raises(mm.InputError, match="no such labels from training"):
        mm.adapt(cohort.take([]))


def test_integer_labels_match_only_when_asked():
    inputs, labels = blobs(4).source.array, np.arange(48) % 4
    learner = mm.train(mm.Cohort.from_arrays(inputs, labels), steps=0)
    support = mm.Cohort.from_arrays(inputs[:2], labels[:2])
    assert mm.adapt(support, learner).classes == ["0", "1"]
    assert mm.adapt(support, learner, keep_known=True).classes == ["0", "1", "2", "3"]


@pytest.mark.slow
@given(cut=st.integers(2, 17), case=st.sampled_from(["untrained", "new", "known"]), saved=st.booleans())
def test_updating_equals_adapting_to_all_at_once(learner, tmp_path_factory, cut, case, saved):
    support, queries = first(blobs(seed=1), 3)
    options = {
        "untrained": {},
        "new": {"learner": learner, "keep_known": False},
        "known": {"learner": learner, "keep_known": True},
    }[case]
    old = mm.adapt(support.take(range(cut)), **options)
    if saved:
        old.save(file := tmp_path_factory.mktemp("update") / "p")
        old = mm.load(file)
    before = old.predict_proba(queries)
    new = old.update(support.take(range(cut, len(support))))
    assert new.predict_proba(queries) == pytest.approx(mm.adapt(support, **options).predict_proba(queries), abs=1e-5)
    assert np.array_equal(old.predict_proba(queries), before)


def test_updating_a_table_with_a_new_category():
    frame = pd.DataFrame(
        {"age": [20, 40, 30, 60, 35.5], "skin": ["dry", "oily", "dry", "burnt", None], "label": list("abacb")}
    )
    cohort = mm.Cohort.read(frame, features=["age", "skin"])
    updated = mm.adapt(cohort.take([0, 1, 2])).update(cohort.take([3, 4]))
    assert updated.predict_proba(frame) == pytest.approx(mm.adapt(cohort).predict_proba(frame), abs=1e-5)
    with pytest.raises(mm.InputError, match='"skin"'):
        updated.predict(frame[["age"]])


@pytest.mark.slow
def test_the_old_predictor_answers_while_others_update():
    support, queries = first(blobs(seed=1), 3)
    predictor = mm.adapt(support, mm.train(blobs(prefix="x"), mm.MAML(nn.Linear(8, 8)), steps=0))
    usual = predictor.predict_proba(queries)
    with ThreadPoolExecutor(3) as pool:
        updates = [pool.submit(predictor.update, queries) for _ in range(4)]
        answers = list(pool.map(predictor.predict_proba, [queries] * 30))
    assert all(np.array_equal(each, usual) for each in answers) and sum(updates[0].result().shots.values()) == 72


@pytest.mark.parametrize("shown", [(), (1,), (4, 5), (0, 1, 4)])
def test_no_answer_depends_on_the_other_queries(learner, shown):
    support, queries = first(blobs(seed=1), 3)
    keep = bool(set(shown) - {4, 5}) or not shown
    predictor = mm.adapt(of(support, *shown), learner, keep_known=keep, unlabelled=blobs(seed=2).without_labels())
    alone = np.concatenate([predictor.predict_proba(queries.take([row])) for row in range(8)])
    assert alone == pytest.approx(predictor.predict_proba(queries)[:8], abs=1e-5)
    assert predictor.predict(queries) == [predictor.classes[i] for i in predictor.predict_proba(queries).argmax(1)]
    assert predictor.predict(queries.take([])) == []


def test_a_new_class_beside_the_known_ones_harms_neither(learner):
    support, queries = first(blobs(5, 105, seed=1), 5)
    predictor = mm.adapt(of(support, 4), learner, keep_known=True)
    assert accuracy(predictor, of(queries, 4)) > 0.7
    assert (
        accuracy(predictor, of(queries, 0, 1, 2, 3))
        > accuracy(mm.adapt(support.take([]), learner), of(queries, 0, 1, 2, 3)) - 0.08
    )


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 2.0])
def test_the_correction_follows_how_far_sites_differ(shift):
    rest, site = blobs(3, 400, noise=1.2, sites=5, shift=shift).split(sites=["s3"])
    learner = mm.train(rest, steps=0)
    (support, queries), unadapted = first(site, 5), mm.adapt(site.take([]), learner)
    gain = accuracy(mm.adapt(support, learner), queries) - accuracy(unadapted, queries)
    assert gain > (0.1 if shift else -0.02)
    assert accuracy(mm.adapt(of(support, 0), learner), queries) > accuracy(unadapted, queries) - 0.03
    aligned = mm.adapt(site.take([]), learner, unlabelled=queries.without_labels())
    assert accuracy(aligned, queries) - accuracy(unadapted, queries) > (0.08 if shift else -0.02)


def test_settings_are_chosen_on_the_scores_that_the_predictor_gives(learner):
    features, y = learner.embed(of(blobs(seed=1), 0, 1, 2, 3)).detach(), torch.eye(4).repeat(12, 1)
    site = Site(learner, features[:7], y[:7], features[10:] + 0.5)
    settings = AdaptationSettings(1.0, offset=0.3, align=1.0, reweigh=True)
    weight, bias = site.head(settings)
    trial = SiteTrial(("s", 1), site, features, torch.arange(48), y, torch.zeros(48, 4), -1)
    assert torch.allclose(trial.scores([settings])[:, 0], features @ weight + bias, atol=1e-5)


def test_prevalence_is_bayes_rule_and_can_be_estimated():
    support, queries = first(blobs(2, 400, noise=1.5), 60)
    even = mm.adapt(support).predict_proba(queries)
    rare = mm.adapt(support, prevalence={"c1": 0.1})
    assert rare.predict_proba(queries) == pytest.approx(even * [0.9, 0.1] / (even @ [0.9, 0.1])[:, None])
    pool = queries.take((queries.table.label == "c0") | (queries.table.index < 120)).without_labels()
    assert mm.adapt(support, unlabelled=pool, prevalence="estimate").prevalence["c1"] == pytest.approx(0.15, abs=0.07)
    for wrong, cause in [({"c7": 0.1}, "c7"), ({"c0": 0.7, "c1": 0.7}, "sum to 1"), ("estimate", "unlabelled=")]:
        with pytest.raises(mm.InputError, match=cause):
            mm.adapt(support, prevalence=wrong)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ridge", "protonet", "anil"])
def test_probabilities_are_calibrated_and_sets_cover(name):
    stated, right, covered = [], [], []
    for seed in range(25):
        support, queries = first(blobs(4, 30, noise=1.6, seed=seed), 6)
        predictor, truth = mm.adapt(support, name), queries.table.label
        stated.append(predictor.predict_proba(queries).max(1).mean())
        right.append(accuracy(predictor, queries))
        covered += [label in kept for label, kept in zip(truth, predictor.predict_set(queries, 0.9), strict=True)]
    assert np.mean(stated) == pytest.approx(np.mean(right), abs=0.07)
    assert 0.87 < np.mean(covered) < 0.96


def test_sets_widen_where_coverage_cannot_be_promised():
    support, queries = first(blobs(3, noise=0.1), 5)
    assert {len(kept) for kept in mm.adapt(support).predict_set(queries, 0.9)} == {1}
    assert {len(kept) for kept in mm.adapt(support).predict_set(queries, 0.99)} == {3}
    assert all(
        "c2" in kept for kept in mm.adapt(support.take([0, 1, 2, 3, 4, 6, 7, 9, 10, 12, 13])).predict_set(queries)
    )
    one_patient_each = first(blobs(3, each=5, noise=0.1), 5)[0]
    assert {len(kept) for kept in mm.adapt(one_patient_each).predict_set(queries)} == {3}


def test_the_review_points_at_a_wrong_label():
    support = first(blobs(3, noise=0.2), 8)[0]
    labels = support.table.label.mask(support.table.index == 4, "c0")
    review = mm.adapt(mm.Cohort.from_arrays(support.source.array[support.rows], labels)).review()
    assert review.doubtful[["row", "label", "looks_like"]].to_numpy().tolist() == [[4, "c0", "c1"]]
    assert "c0 (new): 9 examples; 8 of 9 right when left out" in str(review)


def test_unusual_inputs_and_nearest_examples(learner):
    support, queries = first(of(blobs(seed=1, patients=40), 4, 5), 5)
    predictor = mm.adapt(support, learner)
    assert predictor.unusual(queries).mean() < 0.1 and predictor.unusual(queries.source.array[:1] + 4).all()
    near = predictor.nearest(support.take([3]), support, count=2)
    assert near.row[0] == 3 and near.similarity[0] == pytest.approx(1) and near.label[0] == "c5" and len(near) == 2


def test_regions_find_where_the_classes_differ():
    pictures = np.random.default_rng(0).uniform(0, 0.05, (8, 1, 16, 16)).astype("float32")
    pictures[::2, :, 4:8, 12:] = 1
    cohort = mm.Cohort.from_arrays(pictures, ["spot", "clear"] * 4)
    (regions,) = mm.adapt(cohort, encoder=mm.Network(nn.Flatten(), channels=1, size=16)).regions(
        cohort.take([0]), grid=4
    )
    assert np.unravel_index(regions.argmax(), (4, 4)) == (1, 3)


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    columns = {
        "chol": rng.normal(240, 40, 200),
        "pain": rng.integers(1, 5, 200),
        "sex": rng.choice(["male", "female"], 200),
    }
    frame = pd.DataFrame(columns | {"label": ["well", "ill"] * 100})
    return frame, mm.train(mm.Cohort.read(frame), steps=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "change"),
    [("chol", lambda x: x / 38.67), ("chol", lambda x: x * 10), ("pain", lambda x: x - 1), ("sex", lambda x: x.str[0])],
)
def test_other_units_and_codes_are_refused_by_name(clinic, column, change):
    frame, learner = clinic
    other = frame.head(20).assign(**{column: change(frame[column])})
    predictor = mm.adapt(mm.Cohort.read(frame.head(20)), learner)
    for verb in (lambda: mm.adapt(mm.Cohort.read(other), learner), lambda: predictor.predict(other)):
        with pytest.raises(mm.InputError, match=f'^Column "{column}"'):
            verb()


def test_one_class_may_lie_far_out_of_range(clinic):
    frame, learner = clinic
    rare = frame.head(12).assign(label=["storage disease", "other"] * 6, chol=[1500, 240] * 6)
    assert mm.adapt(mm.Cohort.read(rare), learner).predict(rare.head(1)) == ["storage disease"]


def test_a_lone_new_class_may_too_and_stray_rows_are_flagged(clinic):
    frame, learner = clinic
    rare = mm.Cohort.read(frame.head(3).assign(label="storage disease", chol=[1400, 1500, 1600]))
    assert "storage disease" in mm.adapt(rare, learner, keep_known=True).classes
    mixed = frame.head(6).assign(chol=[240, 6.1, 250, 230, 220, 260])
    assert mm.adapt(rare.take([]), learner).unusual(mixed)[1]


def test_the_type_of_an_array_changes_nothing_in_silence():
    counts = np.random.default_rng(0).integers(0, 3, (12, 5))
    predictor = mm.adapt(mm.Cohort.from_arrays(counts.astype("uint8"), list("ab") * 6))
    assert np.array_equal(predictor.predict_proba(counts), predictor.predict_proba(counts.astype("uint8")))
    pictures = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), "uint8")
    predictor = mm.adapt(mm.Cohort.from_arrays(pictures, list("abab")), encoder="conv4")
    assert predictor.predict(pictures / 255) == predictor.predict(pictures)
    for wrong, cause in [(pictures.astype(float), "Scale them alike"), (pictures[0], "in a list")]:
        with pytest.raises(mm.InputError, match=cause):
            predictor.predict(wrong)


def test_prevalence_may_be_a_series_of_integer_labels(tmp_path):
    labels = pd.Series([0, 0, 0, 1] * 3)
    support = mm.Cohort.from_arrays(blobs(2, 6).source.array, labels)
    mm.adapt(support, prevalence=labels.value_counts(normalize=True).astype("float32")).save(tmp_path / "p")
    assert mm.load(tmp_path / "p").prevalence == {"0": 0.75, "1": 0.25}


def test_with_its_run_folder_a_loaded_predictor_knows_its_patients(tmp_path):
    visits = blobs(2, 4, each=2)
    early, late = visits.take(range(0, 16, 2)), visits.take(range(1, 16, 2))
    mm.adapt(early).save(tmp_path / "p.safetensors", run=tmp_path / "p.run")
    loaded = mm.load(tmp_path / "p.safetensors")
    assert loaded.update(late).predict_proba(visits) == pytest.approx(
        mm.adapt(early).update(late).predict_proba(visits)
    )
    with pytest.raises(mm.InputError, match="same patient"):
        mm.evaluate(late, loaded)


def test_descriptions_stand_for_classes_until_patients_arrive(tmp_path):
    described, patients, new = blobs(4, 1, noise=0.1, seed=1), blobs(2, 4, seed=2), blobs(4, 10, noise=0.3, seed=3)
    predictor = mm.adapt(patients.take([]), descriptions=described)
    assert accuracy(predictor, new) > 0.9 and set(predictor.shots.values()) == {0}
    predictor.save(tmp_path / "p.safetensors")
    updated = mm.load(tmp_path / "p.safetensors").update(patients)
    np.testing.assert_allclose(updated.scores(new), mm.adapt(described.followed_by(patients)).scores(new), atol=1e-4)
    assert updated.review().classes.held_out.tolist() == [4, 4, 0, 0]
