"""`adapt` and `update` hold labels to one rule."""

import numpy as np
import pandas as pd
import pytest

import metamed as mm
from metamed.adaptation.spelling import refuse_misspellings


def records(labels, prefix="p", seed=0):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(len(labels), 4)).round(2), columns=list("abcd"))
    return frame.assign(label=labels, patient=[f"{prefix}{number}" for number in range(len(labels))])


@pytest.mark.parametrize(
    "pair", ["yse yes", "melanmoa melanoma", "melanom melanoma", "bennign benign", "non-small non_small", "nevis nevus"]
)
def test_a_slip_is_refused(pair):
    with pytest.raises(mm.InputError, match="misspelling"):
        refuse_misspellings(*([name] for name in pair.split()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [
        *["c1|c2", "AML|ALL", "bcc|scc", "type II|type III", "ER+|ER-", "stage IIa|stage IIb", "grade 1|grade 12"],
        *["myelocyte|promyelocyte", "hepatitis B|hepatitis C", "1.2|12", "typical|atypical", "normal|abnormal"],
    ],
)
def test_names_that_only_look_alike_are_classes(pair):
    assert mm.adapt(mm.Cohort.read(records([pair.split("|")[0]] * 3 + [pair.split("|")[1]]))).classes == sorted(
        pair.split("|")
    )


def test_both_verbs_refuse_a_misspelling_and_take_both_remedies():
    old, new = records(["benign", "melanoma"] * 3), records(["melanmoa"], "n", 1)
    predictor, whole = mm.adapt(mm.Cohort.read(old)), mm.Cohort.read(pd.concat([old, new], ignore_index=True))
    for verb in (lambda **more: mm.adapt(whole, **more), lambda **more: predictor.update(mm.Cohort.read(new), **more)):
        with pytest.raises(mm.InputError, match='"melanmoa" looks like a misspelling of "melanoma"'):
            verb()
        assert verb(rename={"melanmoa": "melanoma"}).shots == {"benign": 3, "melanoma": 4}
        assert verb(new_classes="melanmoa").shots == {"benign": 3, "melanmoa": 1, "melanoma": 3}


@pytest.mark.slow
@pytest.mark.parametrize("columns", [[], ["patient"]])
@pytest.mark.parametrize("trained", [False, True])
def test_a_case_given_again_takes_its_new_label(tmp_path, columns, trained):
    right = records(["a", "b"] * 4).drop(columns=columns)
    learner = mm.train(mm.Cohort.read(records(["x", "y"] * 20, "t", 2)), steps=0) if trained else None
    mm.adapt(mm.Cohort.read(right.assign(label=[*right.label[:-1], "a"])), learner).save(tmp_path / "p")
    corrected, whole = (
        mm.load(tmp_path / "p").update(mm.Cohort.read(right.tail(1))),
        mm.adapt(mm.Cohort.read(right), learner),
    )
    assert corrected.shots == {"a": 4, "b": 4}
    assert corrected.predict_proba(right) == pytest.approx(whole.predict_proba(right), abs=1e-5)


def test_two_patients_with_the_same_codes_are_two_cases():
    frame = pd.DataFrame({"fever": [0, 1, 0, 1], "rash": [0, 0, 1, 1], "label": list("abab"), "patient": list("pqrs")})
    other = mm.Cohort.read(frame.head(1).assign(patient="t", label="b"))
    assert mm.adapt(mm.Cohort.read(frame)).update(other).shots == {"a": 2, "b": 3}


def test_a_column_that_states_the_label_is_refused():
    frame = records(["a", "b"] * 30)
    with pytest.raises(mm.InputError, match='"stage" gives the label away'):
        mm.adapt(mm.Cohort.read(frame.assign(stage=(frame.label == "a") * 2)))
