"""Unknown classes, drift and the worth of examples."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from toys import blobs, first

import metamed as mm

pytestmark = pytest.mark.slow


def of(cohort, *classes):
    return cohort.take(cohort.table.label.isin(classes))


@pytest.mark.parametrize("shots", [4, 20])
def test_an_unknown_class_is_novel_and_known_ones_are_flagged_at_the_stated_rate(shots):
    new, areas, alarms = blobs(4, 100, width=24, noise=1.0, seed=99), [], []
    unknown = (new.table.label == "c3").to_numpy()
    for seed in range(10):
        predictor = mm.adapt(
            of(blobs(4, shots, width=24, noise=1.0, seed=seed), "c0", "c1", "c2"), encoder="embeddings"
        )
        areas.append(roc_auc_score(unknown, predictor.novelty(new)))
        alarms.append([predictor.unusual(new, rate)[~unknown].mean() for rate in (0, 0.05, 0.2)])
    assert np.mean(areas) > 0.85
    assert (np.mean(alarms, axis=0) < [0.03, 0.08, 0.24]).all() and np.mean(alarms, axis=0)[2] > 0.08


@pytest.mark.parametrize("width", [4, 200])
def test_a_shift_is_an_alarm_and_another_mix_is_none(width):
    alarms = []
    for seed in range(24):
        predictor = mm.adapt(blobs(3, 8, width=width, seed=seed))
        batch = of(blobs(3, 30, width=width, seed=100 + seed), *["c0", "c1", "c2"][: 1 + seed % 3])
        moved = batch.source.array[batch.rows] + np.resize([1, -1], width) * 1.5 * width**-0.25
        alarms.append([predictor.drift(batch, 0.05).shifted, predictor.drift(moved).shifted])
    assert np.mean(alarms, axis=0)[0] <= 0.125 and np.mean(alarms, axis=0)[1] >= 0.9


def test_a_patients_many_inputs_count_once_and_the_model_file_is_enough(tmp_path):
    (predictor := mm.adapt(blobs(3, 8))).save(tmp_path / "p", updatable=False)
    rows, loaded = blobs(3, 2, seed=1).source.array, mm.load(tmp_path / "p")
    repeated = loaded.drift(mm.Cohort.from_arrays(rows.repeat(20, axis=0), patients=np.arange(6).repeat(20)))
    assert repeated.patients == 6 and repeated.p_value == pytest.approx(predictor.drift(rows).p_value, rel=1e-3)
    assert np.allclose(loaded.novelty(rows), predictor.novelty(rows))
    with pytest.raises(mm.InputError, match="Add examples"):
        mm.adapt(first(blobs(3), 1)[0]).drift(rows)


def test_wrong_labels_are_worth_least():
    support = blobs(3, 10, noise=0.3)
    predictor = mm.adapt(support.with_labels(support.table.label.mask(support.table.index.isin([4, 8]), "c0")))
    worth, doubtful = predictor.worth(), predictor.review().doubtful
    assert set(worth.argsort()[:2]) == set(doubtful.row) == {4, 8} and worth[[4, 8]].max() < 0 < np.median(worth)
    assert doubtful.worth.tolist() == sorted(worth[[4, 8]])


def test_held_out_novelty_is_that_of_a_predictor_without_the_patient():
    support = blobs(3, 30, each=2, width=12)
    whole, without = (mm.adapt(each, encoder="embeddings") for each in (support, support.take(range(2, 180))))
    assert whole._open_set.held[:2, 0].tolist() == pytest.approx(without.novelty(support.take([0, 1])), abs=0.02)
