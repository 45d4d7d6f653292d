import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metamed as mm

pytestmark = pytest.mark.slow

NOVEL = ("--novel", "lobed dotted,oval striped", "--novel", "lobed ringed")


@pytest.fixture
def sheet(lesions):
    return lesions.source.locations[0].parents[1] / "manifest.csv"


@pytest.fixture
def records(tmp_path):
    rng, label = np.random.default_rng(0), np.tile(["flu, severe", "=gout", "well"], 60)
    columns = {"patient": range(180), "site": np.repeat(["a", "b", "c"], 60), "label": label}
    frame = pd.DataFrame(
        columns
        | {
            "fever": rng.normal(37 + 1.5 * (label == "flu, severe"), 0.5),
            "urate": rng.normal(5 + 3 * (label == "=gout")),
        }
    )
    frame.assign(sex=rng.choice(["f", "m"], 180)).to_csv(tmp_path / "records.csv", index=False)
    return pd.read_csv(tmp_path / "records.csv")


def test_help_needs_no_torch():
    script = (
        "import sys, metamed.cli as c; c.app(['train', '--help'], standalone_mode=False); print('torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "patient" in printed and printed.endswith("False\n")


def test_the_whole_job_on_pictures(metamed, sheet, lesions, tmp_path):
    assert "lobed dotted" in metamed("inspect", sheet) and "omniglot" in metamed("inspect")
    assert "Kept step" in metamed(
        "train", sheet, *NOVEL, "--encoder", "conv4", "--shots", 1, "--steps", 1, "--out", "skin.st"
    )
    assert "Trained on 280 samples" in metamed("inspect", "skin.st")
    metamed("evaluate", sheet, *NOVEL, "--learner", "skin.st", "--shots", "1,2", "--count", 3, "--report", "r.json")
    methods = {row["learner"] for row in json.loads(Path("r.json").read_text())["figures"]}
    assert {each.split(" on ")[0] for each in methods} == {"skin", "nearest mean", "logistic regression", "site alone"}
    assert "figures would be false" in metamed("evaluate", sheet, "--learner", "skin.st", status=2)

    rare = lesions.table.query("label in ['lobed dotted', 'oval striped']")
    for row in rare.groupby("label").head(4).itertuples():
        (tmp_path / "few" / row.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(sheet.parent / row.path, tmp_path / "few" / row.label)
    summary = metamed("adapt", "few", "--patient", r"(\d+)-", "--learner", "skin.st", "--out", "rare.st")
    assert "oval striped (new): 4 examples" in summary
    files = [sheet.parent / path for path in rare.path[::-1]]
    metamed("predict", "rare.st", *files, "--top", 2, "--support", "few", "--out", "out.csv")
    answers = pd.read_csv("out.csv")
    assert answers.prediction.tolist() == answers["rank 1"].tolist() == mm.load("rare.st").predict(files)
    assert files[-1].name + " (lobed dotted)|" in answers["nearest examples"].iloc[-1] and answers.unusual.dtype == bool


def test_a_new_site_with_a_table(metamed, records):
    for name, rows in [("old", records[:120]), ("few", records[120:135]), ("rest", records[135:])]:
        rows.to_csv(f"{name}.csv", index=False)
    metamed("train", "old.csv", "--steps", 1, "--out", "l.safetensors")
    options = ("--learner", "l.safetensors", "--unlabelled", "rest.csv", "--prevalence", "flu, severe=0.2")
    assert "well (known from training): 5 examples" in metamed("adapt", "few.csv", *options, "--out", "p.safetensors")
    assert ",'=gout," in metamed("predict", "p.safetensors", "rest.csv")
    printed = metamed(
        "evaluate", "rest.csv", "--learner", "p.safetensors", "--prevalence", "well=0.9", "--threshold", "well=0.3"
    )
    assert "positive predictive value" in printed
    assert "pooled retraining" in metamed(
        "evaluate", "records.csv", "--new-site", "--count", 2, "--steps", 0, "--by", "sex"
    )
    assert "harmonic" in metamed(
        "evaluate", "records.csv", "--novel", "flu, severe", "--keep-known", "--count", 2, "--steps", 0
    )


def test_a_plugins_learner_runs_beside_ours(metamed, sheet):
    plugin = Path(__file__).parents[2] / "examples" / "new_learner.py"
    options = ("--encoder", "conv4", "--steps", 0, "--count", 2, "--shots", 1, "--report", "rows.csv")
    metamed("evaluate", sheet, *NOVEL, "--plugin", plugin, "--learner", "tight", "--learner", "protonet", *options)
    assert {"tight", "protonet"} < set(pd.read_csv("rows.csv").learner)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "absent.csv", "--out", "x"], "absent.csv"),
        (["train", "records.csv", "--novel", "wel", "--out", "x"], 'Did you mean "well"'),
        (["train", "records.csv", "--learner", "mamll", "--out", "x"], 'Did you mean "maml"'),
        (["train", "records.csv", "--out", "nowhere/x"], "folder does not exist"),
        (["train", "records.csv", "--out", "records.csv"], "would be lost"),
        (["train", "records.csv", "--encoder", "conv4", "--out", "x"], "these inputs are a table"),
        (["train", "records.csv", "--window", "lung", "--out", "x"], "window"),
        (["evaluate", "records.csv", "--shots", "70", "--report", "x.json"], "has 60 patients"),
        (["evaluate", "records.csv", "--shots", "five"], "whole numbers"),
        (["evaluate", "records.csv", "--report", "x.docx"], ".html"),
        (["adapt", "records.csv", "--prevalence", "well", "--out", "x"], "CLASS=VALUE"),
        (["predict", "records.csv", "records.csv", "--out", "x"], "not a metamed model"),
        (["demo", "--out", "."], "holds other files"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(metamed, records, words, cause, tmp_path):
    assert cause in metamed(*words, status=2)
    assert [file.name for file in tmp_path.iterdir()] == ["records.csv"]


def test_the_demo(metamed):
    assert "are right" in metamed("demo", "--steps", 1)
    assert mm.load("metamed-demo/predictor.safetensors").classes == ["lobed dotted", "lobed ringed", "oval striped"]


def test_a_run_is_repeated_from_its_folder(metamed, records, tmp_path, monkeypatch):
    metamed("train", "records.csv", "--steps", 3, "--seed", 4, "--out", "first.st")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert metamed("repeat", "../first.run", "--out", "second.st").count("the same") == 3
    cohort = mm.Cohort.read(tmp_path / "records.csv")
    assert mm.load("second.st").embed(cohort).equal(mm.load("../first.st").embed(cohort))

    records.iloc[3:].to_csv(tmp_path / "records.csv", index=False)
    assert "The data: different" in metamed("repeat", "../first.run", "--out", "third.st")
    assert "has no command.json" in metamed("repeat", ".", "--out", "fourth.st", status=2)
