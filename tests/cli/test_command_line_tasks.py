"""The commands, on labels and inputs other than one class a picture."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from encoders.test_bags import slides
from PIL import Image
from targets.test_regression import visits

import metamed as mm

pytestmark = pytest.mark.slow

NUMBER = ("--label", "score", "--label-type", "number")


def test_numbers(metamed):
    visits().to_csv("all.csv", index=False)
    visits(1, seed=1)[:4].to_csv("early.csv", index=False)
    visits(1, seed=1)[4:].drop(columns="score").to_csv("later.csv", index=False)
    metamed("train", "all.csv", *NUMBER, "--held-out", 0.1, "--steps", 1, "--seed", 3, "--out", "l")
    assert "support mean" in metamed("evaluate", "all.csv", *NUMBER, "--held-out", 0.1, "--learner", "l", "--count", 3)
    metamed("adapt", "early.csv", *NUMBER, "--learner", "l", "--out", "p")
    metamed("predict", "p", "later.csv", "--coverage", 0.8, "--out", "out.csv")
    answers = pd.read_csv("out.csv")
    np.testing.assert_allclose(answers[["low", "high"]], mm.load("p").predict_interval("later.csv", 0.8))
    assert "Answers with: a number" in metamed("inspect", "p")


def test_findings(metamed):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
    x.assign(label=[("high|" * (a > 0) + "wide" * (b > 0)) or "none" for a, b in x.values.tolist()]).to_csv(
        "f.csv", index=False
    )
    metamed("adapt", "f.csv", "--label-type", "multilabel", "--out", "p")
    x.mul(3).round().query("a * b != 0").to_csv("new.csv", index=False)
    metamed("predict", "p", "new.csv", "--out", "out.csv")
    found = pd.read_csv("out.csv").prediction.str.get_dummies("|")[["high", "wide"]]
    assert (found.to_numpy() == (pd.read_csv("new.csv") > 0)).mean().min() > 0.9
    assert "rules is not for labels of the type" in metamed("predict", "p", "new.csv", "--rules", 2, status=2)


def test_bags(metamed):
    frame, _ = slides()
    frame.to_csv("rows.csv", index=False)
    metamed("adapt", "rows.csv", "--bag", "slide", "--out", "p")
    metamed("predict", "p", "rows.csv", "--instances", "each.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv").input.tolist() == frame.slide.unique().tolist()
    assert pd.read_csv("each.csv").groupby("input").size().to_dict() == frame.slide.value_counts().to_dict()


def test_masks(metamed):
    for number in range(2):
        mask = np.zeros((32, 32), "uint8")
        mask[4 + 8 * number : 20 + 8 * number, 8:24] = 1
        Image.fromarray(50 + 150 * mask).save(f"{number}.png")
        Image.fromarray(mask).save(f"m{number}.png")
    Path("one.csv").write_text("path,mask\n0.png,m0.png\n")
    mm.Ridge(mm.Dense("test_vit", weights=False, size=32)).setup(mm.Cohort.read("one.csv")).save("l")
    metamed("adapt", "one.csv", "--learner", "l", "--out", "p")
    metamed("predict", "p", "1.png", "--out", "out.csv")
    row = pd.read_csv("out.csv").iloc[0]
    found = np.asarray(Image.open(row.prediction))
    assert (found == mask).mean() > 0.95 and row["pixels of 1"] == found.sum()
    assert "already" in metamed("predict", "p", "1.png", "--out", "out.csv", status=2)
