import numpy as np
import pandas as pd
import pytest
from toys import blobs

import metamed as mm


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(30, 80, 400), "pain": rng.choice(["none", "typical", "other"], 400)})
    frame = frame.assign(
        weight=rng.normal(70, 9, 400), label=np.where((frame.age > 60) | (frame.pain == "typical"), "ill", "well")
    )
    return frame.assign(age=frame.age.mask(frame.index % 20 == 0))


def test_the_printed_rules_are_the_applied_ones(records):
    predictor = mm.adapt(mm.Cohort.read(records.head(200)), "logistic")
    rules, new = predictor.rules(records.head(200).drop(columns="label"), most=3), records.tail(200)
    expected = pd.Series(None, new.index, object)
    for line in str(rules).splitlines()[:-1]:
        conditions, label = line.split("  (")[0].removeprefix("else ").removeprefix("if ").split(": ")
        met = pd.Series(True, new.index)
        for column, *relation, value in map(str.split, conditions.split(" and ") if conditions != "otherwise" else []):
            sign = {"is": "==", "is not": "!="}.get(" ".join(relation), relation[0])
            met &= new.eval(f"{column} {sign} {value!r}" if column == "pain" else f"{column} {sign} {value}")
        expected = expected.mask(met & expected.isna(), label)
    assert rules.predict(new) == expected.tolist() and len(rules.rules) <= 4
    assert rules.agreement(new) == (expected == predictor.predict(new)).mean() > 0.9
    assert "weight" not in str(rules)


def test_each_prototype_is_decided_by_its_own_rule(records):
    predictor = mm.adapt(cohort := mm.Cohort.read(records))
    rules = predictor.rules(cohort)
    typical = cohort.take(rules.prototypes.index)
    assert rules.predict(typical) == predictor.predict(typical) == [rule.label for rule in rules.rules]
    assert sum(rule.rows for rule in rules.rules) == 400 and min(rule.rows for rule in rules.rules) >= 8


def test_other_inputs_have_no_rules():
    with pytest.raises(mm.InputError, match="table's rows"):
        mm.adapt(blobs(), encoder="embeddings").rules(blobs())
