import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import rankdata
from toys import blobs

import metamed as mm
from metamed.evaluation import methods
from metamed.evaluation.suite import run_suite

pytestmark = pytest.mark.slow

QUICK = {"shots": [2], "count": 3, "training": {"steps": 1, "validate": False}}


@pytest.fixture(autouse=True)
def quick_plots(monkeypatch, request):
    if "plots" not in request.node.name:
        monkeypatch.setattr("metamed.evaluation.report.plots.FORMATS", ())


def one_set(classes=5):
    return {"a": blobs(classes, 8, noise=1.5).split(classes=["c0", "c1"])}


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
    assert (tmp_path / "table.tex").read_text().count("{}protonet") == 2
    seen.clear()
    run_suite({"a": data["b"]}, ["ridge"], tmp_path, **QUICK)
    assert len(seen) == 1, "a result from other data was reused"


def test_a_suite_that_does_not_fit_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "train", None)
    data = {"large": blobs(4, 12).split(classes=["c0", "c1"]), "small": blobs(4, 3).split(classes=["c0", "c1"])}
    with pytest.raises(mm.InputError, match=r'"small".*Use shots=2'):
        run_suite(data, ["ridge"], tmp_path)


def test_a_result_of_a_users_code_is_never_reused(tmp_path):
    class Own(mm.ProtoNet):
        def score(self, state, inputs):
            return sign * super().score(state, inputs)

    found = []
    for sign in (1, -1):  # noqa: B007
        found.append(run_suite(one_set(), {"own": Own}, tmp_path, **QUICK).a["within", 2, "own"])
    assert sum(found) == pytest.approx(100) and found[0] > 60


def test_a_result_is_not_reused_after_a_reading_option_has_changed(tmp_path, monkeypatch):
    rng, trainings = np.random.default_rng(0), []
    rows = pd.DataFrame({"code": rng.integers(4, size=40), "x": rng.normal(size=40), "label": list("abcd") * 10})
    monkeypatch.setattr(methods, "train", lambda *args, **options: trainings.append(1) or mm.train(*args, **options))
    for categories, expected in [(None, 1), (None, 1), (["code"], 2)]:
        split = mm.Cohort.read(rows, patient="each-row", categories=categories).split(classes=["a", "b"])
        run_suite({"a": split}, ["ridge"], tmp_path, **QUICK)
        assert len(trainings) == expected


def test_a_factory_starts_each_seed_differently_and_the_plots_and_deviations_are_written(tmp_path, monkeypatch):
    starts = []

    def train(cohort, learner, **options):
        starts.append((options["steps"], next(learner.encoder.parameters()).sum().item()))
        return mm.train(cohort, learner, **options)

    monkeypatch.setattr(methods, "train", train)
    own = {"learner": "protonet", "training": {"encoder": lambda: torch.nn.Linear(8, 2), "steps": 2}}
    run_suite(one_set(), {"a": own, "b": lambda: mm.ProtoNet(torch.nn.Linear(8, 2))}, tmp_path, seeds=2, **QUICK)
    steps, weights = zip(*starts, strict=True)
    assert steps == (2, 2, 1, 1) and weights[0] != weights[1] and weights[:2] == weights[2:]
    episodes = pd.concat(pd.DataFrame(json.loads(file.read_text())["episodes"]) for file in tmp_path.glob("*/*.json"))
    deviation = episodes.query("learner == 'b'").groupby("seed")["balanced accuracy"].mean().std()
    assert rf"$\pm${deviation:.1f}" in (tmp_path / "results" / "seeds.tex").read_text()
    assert {file.suffix for file in tmp_path.glob("results/accuracy.*")} == {".pdf", ".png", ".svg"}


def test_a_search_chooses_on_training_classes_that_it_held_out(tmp_path):
    class Signed(mm.ProtoNet):
        def __init__(self, encoder=None, sign=1):
            super().__init__(encoder)
            self.sign = sign

        def score(self, state, inputs):
            return self.sign * super().score(state, inputs)

    table = run_suite(one_set(7), {"own": {"learner": Signed, "search": {"sign": [-1, 1]}}}, tmp_path, **QUICK)
    settings = json.loads(next(tmp_path.glob("results/*.json")).read_text())["settings"]
    assert settings["chosen"] == "{'sign': 1}" and table.a["within", 2, "own"] > 60
    assert len(set(settings["validation classes"]) - {"c0", "c1"}) == 2
    with pytest.raises(mm.InputError, match="needs 4 training classes"):
        run_suite(one_set(), {"ridge": {"search": {"lr": [0.1, 0.2]}}}, tmp_path, **QUICK)
    with pytest.raises(mm.InputError, match="colour"):
        run_suite(one_set(), {"ridge": {"settings": {"colour": 1}}}, tmp_path, **QUICK)


def test_the_commands_take_a_learners_own_options_and_compare_predictors(metamed, tmp_path):
    cohort = blobs(4, 12, noise=1.5)
    rows = pd.DataFrame(cohort.source.array).add_prefix("x").join(cohort.table[["label", "patient"]])
    rows[8:].to_csv("a.csv", index=False)
    plan = 'shots = [2]\ncount = 2\n[learners]\nours = {learner = "ridge", training = {steps = 1, validate = false}}\n'
    (tmp_path / "plan.toml").write_text(plan + '[data.a]\nsource = "a.csv"\nnovel = ["c0", "c1"]\n')
    assert "ours" in metamed("suite", "plan.toml", "--out", "out")
    for name, count in [("old", 4), ("new", 8)]:
        mm.adapt(mm.Cohort.read(rows[:count])).save(name)
    assert "gain in AUROC" in metamed("evaluate", "a.csv", "--learner", "old", "--learner", "new")
    assert "cannot apply" in metamed("evaluate", "a.csv", "--learner", "old", "--shots", 5, status=2)
    assert "2 folds by patient" in metamed("evaluate", "a.csv", "--folds", 2)
