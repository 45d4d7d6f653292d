import pandas as pd
import pytest
from scipy.stats import rankdata
from toys import blobs

import metamed as mm
from metamed.evaluation import methods
from metamed.evaluation.suite import run_suite

QUICK = {"shots": [2], "count": 3, "training": {"steps": 1, "validate": False}}


def test_a_stopped_suite_goes_on_and_ranks_its_learners(tmp_path, monkeypatch):
    data = {name: blobs(5, 8, noise=2, seed=seed).split(classes=["c0", "c1"]) for seed, name in enumerate("ab")}
    seen = []

    def train(cohort, *args, **options):
        seen.append(cohort.classes[0])
        if len(seen) == 4:
            raise KeyboardInterrupt
        return mm.train(cohort, *args, **options)

    monkeypatch.setattr(methods, "train", train)
    with pytest.raises(KeyboardInterrupt):
        run_suite(data, ["ridge", "protonet"], tmp_path, **QUICK)
    table = run_suite(data, ["ridge", "protonet"], tmp_path, **QUICK)
    assert seen == ["c2"] * 5 + ["b/c2"] * 2 + ["a/c2"] * 2
    alone = mm.evaluate(data["b"][1], "protonet", train_on=data["b"][0], **QUICK)
    assert table.loc[("within", 2, "protonet"), "b"] == pytest.approx(alone.figures[0]["value"])
    left_out = table.loc["left out"]
    assert left_out["mean rank"].tolist() == rankdata(-left_out[["a", "b"]].round(6), axis=0).mean(axis=1).tolist()
    assert pd.read_csv(tmp_path / "table.csv")["a"].tolist() == pytest.approx(table["a"].tolist())
    assert (tmp_path / "table.tex").read_text().count("protonet") == 2
    seen.clear()
    run_suite({"a": data["b"]}, ["ridge"], tmp_path, **QUICK)
    assert len(seen) == 1, "a result from other data was reused"


def test_a_suite_that_does_not_fit_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "train", None)
    data = {"large": blobs(4, 12).split(classes=["c0", "c1"]), "small": blobs(4, 3).split(classes=["c0", "c1"])}
    with pytest.raises(mm.InputError, match=r'"small".*Use shots=2'):
        run_suite(data, ["ridge"], tmp_path)
