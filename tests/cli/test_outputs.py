"""No command destroys work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metamed as mm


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
