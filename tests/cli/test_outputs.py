"""No command destroys work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metamed as mm

pytestmark = pytest.mark.slow


@pytest.fixture
def files(metamed):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)).round(2), columns=list("abc"))
    frame = frame.assign(label=["β-thalassaemia", "well"] * 30, patient=range(60))
    for name, rows in {"common": frame[:40], "few": frame[40:50], "more": frame[50:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    mm.train(mm.Cohort.read("common.csv"), steps=0).save("learner")
    metamed("adapt", "few.csv", "--out", "predictor")
    Path("checked.csv").write_text("input,prediction,my diagnosis\n1,well,ill\n")
    Path("paper.tex").write_text("% Second draft\nWe used metamed.\n")
    Path("notes.html").write_text("<!doctype html><title>Notes on metamed</title>")


@pytest.mark.parametrize(
    "command",
    [
        "predict predictor more.csv --out few.csv",
        "predict predictor more.csv --out checked.csv",
        "adapt few.csv --out learner",
        "adapt few.csv --out predictor.private",
        "update predictor more.csv --out predictor",
        "train common.csv --steps 0 --out learner",
        "evaluate more.csv --learner predictor --report few.csv",
        "evaluate more.csv --learner predictor --report paper.tex",
        "evaluate more.csv --learner predictor --report notes.html",
    ],
)
def test_work_is_not_replaced(metamed, files, command):
    before = (file := Path(command.split()[-1])).read_bytes()
    assert "would be lost" in metamed(*command.split(), status=2)
    assert file.read_bytes() == before


def test_a_command_replaces_its_own_output(metamed, files):
    for _ in range(2):
        metamed("adapt", "few.csv", "--out", "predictor")
        metamed("predict", "predictor", "more.csv", "--top", 2, "--out", "answers.csv")
        reports = (word for suffix in ("html", "json", "csv", "tex") for word in ("--report", f"report.{suffix}"))
        metamed("evaluate", "more.csv", "--learner", "predictor", *reports)
    assert len(pd.read_csv("answers.csv")) == 10
    assert ".csv" in metamed("predict", "predictor", "more.csv", "--out", "answers.xlsx", status=2)


def test_update_says_what_changed(metamed, files):
    assert "well: 10 examples, from 5." in metamed("update", "predictor", "more.csv", "--out", "new")
    assert mm.load("predictor").shots["well"] == 5
    pd.read_csv("more.csv").drop(columns="label").to_csv("unfilled.csv", index=False)
    assert "has a label" in metamed("update", "predictor", "unfilled.csv", "--out", "newer", status=2)


def test_a_pipe_gets_utf8(files):
    command = [sys.executable, "-m", "metamed", "predict", "predictor", "more.csv"]
    assert "β-thal".encode() in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


@pytest.mark.parametrize("change", ["other classes", "other patients", "another label"])
def test_a_predictor_of_another_task_is_not_replaced(metamed, files, change):
    few, before = pd.read_csv("few.csv"), Path("predictor.private").read_bytes()
    other = {
        "other classes": few.assign(label=["flu", "gout"] * 5),
        "other patients": pd.read_csv("more.csv"),
        "another label": few.rename(columns={"label": "outcome"}),
    }
    other[change].to_csv("other.csv", index=False)
    assert "would be lost" in metamed("adapt", "other.csv", "--out", "predictor", status=2)
    assert Path("predictor.private").read_bytes() == before


def test_inspect_tells_a_wrong_companion_from_none(metamed, files):
    Path("learner.private").replace("predictor.private")
    assert "another model" in metamed("inspect", "predictor")
    Path("predictor.private").unlink()
    assert "another model" not in metamed("inspect", "predictor")


def test_sheets_about_patients_are_private(metamed, files):
    metamed("search", "few.csv", "more.csv", "--like", "well", "--out", "found.xlsx")
    metamed("suggest", "more.csv", "--ignore", "label", "--count", 2, "--out", "asked.csv")
    metamed("predict", "predictor", "more.csv", "--out", "answers.csv")
    assert not any(Path(name).stat().st_mode & 0o077 for name in ("found.xlsx", "asked.csv", "answers.csv"))


def test_options_that_cannot_apply_are_refused(metamed, files):
    for command in [
        "inspect predictor --patient a",
        "predict predictor more.csv --label a",
        "predict predictor more.csv --masks masks",
        "explain predictor more.csv --out why --features a",
        "export predictor --out graph.onnx --decimal comma",
        "serve predictor --decimal comma",
        "adapt few.csv --out new --organ 1=kidney",
        "demo --port 1",
    ]:
        assert command.split()[-2].strip("-") in metamed(*command.split(), status=2), command
