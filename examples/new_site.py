"""Train at three hospitals, and predict at a fourth from five cases a class. The records are synthetic."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import metamed as mm

rng = np.random.default_rng(0)


def records(site, bias, count=240):
    """Every laboratory's assays read high or low by their own `bias`."""
    diagnosis = rng.choice(["healthy", "anaemia", "infection"], count)
    return pd.DataFrame(
        {
            "patient": [f"{site}-{number}" for number in range(count)],
            "site": site,
            "diagnosis": diagnosis,
            "haemoglobin": rng.normal(140 - 25 * (diagnosis == "anaemia") + 12 * bias[0], 9),
            "white_cells": rng.normal(9 + 4 * (diagnosis == "infection") + 2 * bias[1], 1.5),
            "sex": rng.choice(["female", "male"], count),
        }
    )


with tempfile.TemporaryDirectory() as name:
    file = Path(name) / "learner.safetensors"

    # At the three hospitals. Leaving each out in turn, training learns how far to trust a new site's examples.
    three = pd.concat([records("north", (1, -1)), records("east", (-1, 0)), records("south", (0, 1))])
    mm.train(mm.Cohort.read(three)).save(file)

    # At the fourth, which gets that file alone.
    learner, west = mm.load(file), mm.Cohort.read(records("west", (-1.3, 1.2)))
    labelled = west.table.groupby("label").cumcount() < 5
    support, later = west.take(labelled), west.take(~labelled)

    predictors = {
        "not adapting": mm.adapt(west.take([]), learner),
        "five cases a class": mm.adapt(support, learner),
        "with unlabelled cases too": mm.adapt(support, learner, unlabelled=later.take(range(100)).without_labels()),
    }
    for description, predictor in predictors.items():
        figure = mm.evaluate(later.take(range(100, len(later))), predictor).to_frame().iloc[0]
        print(f"{description}: balanced accuracy {figure.value:.0f}% ({figure.low:.0f} to {figure.high:.0f})")

    patient = pd.DataFrame({"haemoglobin": [98], "white_cells": [11.2], "sex": ["female"]})
    print("a new patient:", predictors["five cases a class"].predict(patient))
