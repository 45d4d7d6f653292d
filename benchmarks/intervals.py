"""How often evaluate's 95% intervals hold the true figure, on synthetic cohorts of 20 patients a class.

Each cohort is a fresh sample of one population, whose true figures come from a very large sample. The methods are
simple ones in NumPy, so that hundreds of cohorts are quick; the episodes and the intervals are evaluate's own.
"""

import numpy as np
import pandas as pd

import metamed as mm
from metamed.evaluation.report.base import Breakdowns
from metamed.evaluation.report.figures import ClassFigures
from metamed.evaluation.trials import Answers, Trial

CLASSES, WIDTH = 3, 6


def figures(seed, patients, pictures, shots, count):
    rng = np.random.default_rng(seed)
    patient = np.arange(CLASSES * patients).repeat(pictures)
    labels = patient % CLASSES
    x = 1.6 * np.eye(CLASSES, WIDTH)[labels] + rng.normal(size=(patient.max() + 1, WIDTH))[patient]
    x += 0.4 * rng.normal(size=x.shape)
    cohort, trials = mm.Cohort.from_arrays(x, labels, patients=patient), []
    for support, query in mm.ClassEpisodes(cohort, shots=shots, count=count, seed=seed):
        trial = Trial(shots, support.rows, query.rows)
        means = np.stack([x[support.rows][labels[support.rows] == label].mean(axis=0) for label in range(CLASSES)])
        squares = (x[query.rows, None] - means) ** 2
        for name, used in [("all features", squares), ("some features", squares[..., 1:])]:
            chances = np.exp(-used.sum(axis=2) / 2)
            trial.answers[name] = [Answers(list(cohort.classes), chances / chances.sum(axis=1, keepdims=True))]
        trials.append(trial)
    rows = ClassFigures(cohort, trials, Breakdowns(baselines=["some features"])).table("all features")
    return pd.DataFrame(rows).set_index(["metric", "of"])


def coverage(cohorts, pictures, shots, count=200):
    """By metric, the percentage of intervals that hold the truth."""
    truth = figures(10**6, 20_000, pictures, shots, 3000).value
    found = (figures(seed, 20, pictures, shots, count) for seed in range(cohorts))
    held = pd.concat((each.low <= truth) & (truth <= each.high) for each in found)
    return 100 * held.groupby("metric").mean()


if __name__ == "__main__":
    from common import print_header, print_row  # A test runs this file's functions, from another folder.

    metrics = {"AUROC": "AUROC", "Balanced accuracy": "balanced accuracy", "Paired gain": "gain"}
    metrics |= {"Sensitivity": "sensitivity", "Specificity": "specificity"}
    print_header("Pictures a patient", "Shots", *metrics)
    for pictures in (1, 3):
        for shots in (1, 5):
            print_row(pictures, shots, *coverage(200, pictures, shots)[list(metrics.values())])
