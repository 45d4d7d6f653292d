import numpy as np
import pytest
from toys import blobs

import metamed as mm
from metamed.adaptation import search as module
from metamed.adaptation.search import search

ARCHIVE, EXAMPLES = blobs(8, 25, each=2, width=16, seed=1), blobs(8, 3, width=16)
WANTED = EXAMPLES.take(EXAMPLES.table.label == "c2")


def test_the_examples_class_comes_first_whatever_the_batches_and_labels(monkeypatch):
    found = search(WANTED, ARCHIVE, top=None)
    assert sorted(found.row) == list(range(400)) and found.score.is_monotonic_decreasing
    assert (ARCHIVE.table.label[found.row[:50]] == "c2").mean() > 0.9 and found.score.mean() == pytest.approx(
        0, abs=1e-5
    )
    monkeypatch.setattr(module, "_AT_A_TIME", 7)
    again = search(WANTED.without_labels(), ARCHIVE.without_labels(), top=30)
    assert again.row.tolist() == found.row[:30].tolist() and np.allclose(again.score, found.score[:30], atol=1e-5)


def test_one_row_a_patient_is_their_best():
    every, once = search(WANTED, ARCHIVE, top=None), search(WANTED, ARCHIVE, top=10, per_patient=True)
    best = every.groupby(ARCHIVE.table.patient[every.row].to_numpy()).score.max().nlargest(10)
    assert ARCHIVE.table.patient[once.row].tolist() == best.index.tolist() and once.score.tolist() == best.tolist()


def test_examples_of_other_classes_show_what_is_not_sought():
    with pytest.raises(mm.InputError, match="like="):
        search(EXAMPLES, ARCHIVE)
    plain = search(WANTED, ARCHIVE, top=None)
    rival = ARCHIVE.table.label[plain.row[50:100]].mode()[0]
    told = search(EXAMPLES.take(EXAMPLES.table.label.isin(["c2", rival])), ARCHIVE, like="c2", top=None)
    before, after = (each.score[ARCHIVE.table.label[each.row].to_numpy() == rival].mean() for each in (plain, told))
    assert after < before - 0.1


@pytest.mark.parametrize("sought", [["c2"], ["c2", "c3"]])
def test_examples_in_other_units_are_refused(sought):
    examples = EXAMPLES.take(EXAMPLES.table.label.isin(sought))
    rows = examples.source.array[examples.rows] + np.eye(16)[0] * 500
    with pytest.raises(mm.InputError, match="units"):
        search(mm.Cohort.from_arrays(rows, examples.table.label), ARCHIVE, mm.Ridge().fit(ARCHIVE), like="c2")


def test_a_disease_with_an_extreme_value_is_found():
    learner, rows = mm.Ridge().fit(blobs(8, 25, width=16, seed=2)), ARCHIVE.source.array.copy()
    rows[:6, 0] += 500
    found = search(mm.Cohort.from_arrays(rows[:3]), mm.Cohort.from_arrays(rows[3:]), learner, top=3)
    assert sorted(found.row) == [0, 1, 2]
