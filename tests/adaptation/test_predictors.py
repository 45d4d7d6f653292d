"""What the predictor of each type of label has, and refuses."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from toys import blobs, first

import metamed as mm
from metamed.adaptation import presentation
from metamed.adaptation.predictors import ClassPredictor, NumberPredictor, scoring

CLASSES = blobs(4, 4, each=2)
NUMBERS = mm.Cohort.from_arrays(CLASSES.source.array, np.linspace(0, 1, 32))


def test_a_predictor_has_only_the_methods_of_its_labels(tmp_path):
    mm.adapt(NUMBERS).save(tmp_path / "p")
    numbers, classes = mm.load(tmp_path / "p", mm.Predictor), mm.adapt(CLASSES)
    assert (type(numbers), type(classes)) == (NumberPredictor, ClassPredictor)
    assert not hasattr(numbers, "predict_proba") and not hasattr(classes, "predict_interval")
    with pytest.raises(mm.InputError, match=r'rank is not for labels of the type "number".*predict_interval'):
        numbers.rank(NUMBERS)
    with pytest.raises(mm.InputError, match="not a Learner"):
        mm.load(tmp_path / "p", mm.Learner)


@pytest.mark.parametrize(
    ("cohort", "option"),
    [
        (NUMBERS, {"prevalence": {"value": 0.5}}),
        (NUMBERS, {"unlabelled": NUMBERS}),
        (CLASSES, {"organs": {1: "kidney"}}),
        (CLASSES, {"pool_method": "s3vm"}),
        (CLASSES, {"new_classes": ["absent"]}),
        (CLASSES, {"descriptions": {"c0": "a sentence"}}),
    ],
)
def test_an_option_that_does_not_apply_is_refused_by_name(cohort, option):
    with pytest.raises(mm.InputError, match=f"{next(iter(option))}="):
        mm.adapt(cohort, **option)


def test_a_setting_given_to_load_is_used_and_saved_or_else_refused(tmp_path):
    (learner := mm.MAML().fit(CLASSES)).save(tmp_path / "l")
    mm.load(tmp_path / "l", test_steps=1).save(tmp_path / "changed")
    assert mm.load(tmp_path / "changed").test_steps == 1 != learner.test_steps
    mm.adapt(blobs(2, 2, prefix="x"), learner).save(tmp_path / "p")
    for file, setting in ("l", {"test_step": 1}), ("l", {"encoder": mm.Conv4()}), ("p", {"test_steps": 1}):
        with pytest.raises(mm.InputError, match=f"{next(iter(setting))}= cannot be given"):
            mm.load(tmp_path / file, **setting)


@pytest.mark.parametrize("per_patient", [False, True])
def test_answers_made_in_parts_are_the_same(per_patient, monkeypatch):
    predictor, new = mm.adapt(CLASSES), blobs(4, 6, each=3, seed=1).take(np.random.default_rng(0).permutation(72))
    columns = presentation.Columns(per_patient=per_patient)
    whole, answers = presentation.table(predictor, new, columns), predictor.predict(new, per_patient=per_patient)
    monkeypatch.setattr(scoring, "_SCORES_AT_A_TIME", 40)
    assert max(len(part.cohort) for part in predictor.in_parts(new, per_patient)) < 10
    pd.testing.assert_frame_equal(presentation.table(predictor, new, columns), whole, atol=2e-4)
    assert predictor.predict(new, per_patient=per_patient) == answers


def test_predicting_seeds_no_global_generator():
    predictor = mm.adapt(CLASSES)
    with mock.patch("numpy.random.seed") as seed:
        predictor.predict_set(CLASSES), predictor.unusual(CLASSES), predictor.review()
    seed.assert_not_called()


def test_a_notebook_shows_a_summary_whose_names_stay_text():
    page = mm.adapt(blobs(2, 3, prefix="<b>"))._repr_html_()
    assert "&lt;b&gt;0" in page and "<b>" not in page and "not a medical device" in page


def test_a_ranking_among_classes_or_genes_is_bayes_rule_on_those(tmp_path):
    frame = pd.DataFrame(CLASSES.source.array).add_prefix("x").assign(label=CLASSES.table.label)
    examples = mm.Cohort.read(frame.assign(label=frame.label + " (OMIM:" + frame.label.str[1] + ")"))
    predictor, new = mm.adapt(examples), frame.head(2).drop(columns="label")
    (file := tmp_path / "genes.txt").write_text("gene_symbol\tdisease_id\nA\tOMIM:1\nA\tOMIM:3\nB\tOMIM:2\n")
    two = predictor.predict_proba(new)[0, [1, 3]]
    for options in {"among": ["c1", "OMIM:3"]}, {"among": "a", "genes": file}:
        lines = sorted(predictor.rank(new, **options)[0])
        assert [line.probability for line in lines] == pytest.approx(two / two.sum())
    own, unrestricted = predictor.rank(new.assign(genes=["B", None]), genes=file)
    assert own == [("c2 (OMIM:2)", 1.0, ())] and len(unrestricted) == 4
    with pytest.raises(mm.InputError, match='no class "c9"'):
        predictor.rank(new, among=["c9"])


def test_an_update_keeps_other_patients_with_the_same_short_note():
    def notes(texts, labels):
        return mm.Cohort.read(pd.DataFrame({"note": texts, "label": labels}), text="note", patient="each-row")

    predictor = mm.adapt(notes(["Clear.", "Clear.", "Effusion.", "Mass."], list("aabb")), encoder="text-ngrams")
    assert predictor.update(notes(["Clear.", "Mass."], list("aa"))).shots == {"a": 4, "b": 2}


def test_cases_that_it_has_learned_are_not_suggested():
    predictor, pool = mm.adapt(CLASSES.take(range(0, 32, 2))), CLASSES.without_labels()
    assert predictor.has_example(pool).tolist() == [True, False] * 16
    assert sorted(mm.suggest(pool, predictor, count=32)) == list(range(1, 32, 2))


@pytest.mark.parametrize("threshold", [None, {"c1": 0.99, "c2": 0.99}])
def test_a_table_among_some_classes_answers_with_one_of_them(threshold):
    support, new = first(blobs(4, 12, noise=1.5), 6)
    predictor, among = mm.adapt(support), ["c1", "c2"]
    table = presentation.table(predictor, new, presentation.Columns(among=among, threshold=threshold))
    best = [lines[0] for lines in predictor.rank(new, among=among)]
    assert table.prediction.tolist() == [line.label for line in best] != predictor.predict(new)
    assert table.probability.tolist() == pytest.approx([line.probability for line in best], abs=1e-4)
    assert set("|".join(table.possible).split("|")) == set(among) and not table["p(c0)"].any()
