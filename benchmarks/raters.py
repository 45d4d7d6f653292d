"""Combining imperfect labels: radiologists' ratings of lung nodules, and labelling rules for heart disease."""

import numpy as np
import pandas as pd
from common import accuracy, arguments, print_header, print_row
from sklearn.metrics import balanced_accuracy_score

import metamed as mm

DRAWS = 50


def compare(cohort, ratings, shots, alone, **options):
    """The cohort's own labels are the reference. A predictor gets `shots` cases with the combined labels."""
    truth, positive = cohort.table.label, cohort.classes[1]
    ways = {alone: mm.combine_labels(ratings.iloc[:, :1], "vote").fillna(0.5)}
    ways |= {name: mm.combine_labels(ratings, name.lower(), **options) for name in ("vote", "Dawid-Skene")}
    ways["the reference itself"] = pd.get_dummies(truth, dtype=float)
    print_header("Labels", "Agreement with the reference", "Brier score", f"Predictor from {shots} cases")
    for name, chances in ways.items():
        soft, scores = cohort.with_labels(chances), []
        for seed in range(DRAWS):
            rest, held = (half.rows for half in soft.split(share=0.5, seed=seed))
            support = soft.take(np.random.default_rng(seed).permutation(rest)[:shots])
            if len(support.classes) == 2:
                scores.append(accuracy(mm.adapt(support), cohort.take(held)))
        # Ties fall at random.
        called = chances[positive] + np.random.default_rng(0).normal(0, 1e-6, len(truth)) > 0.5
        brier = (chances[positive] - (truth == positive)).pow(2).mean()
        print_row(name, 100 * balanced_accuracy_score(truth == positive, called), f"{brier:.3f}", np.mean(scores))
    print()


def nodules(data):
    """Nodules with four ratings. One at random is the reference. The others are combined, and give the inputs."""
    rows = pd.read_csv(data / "lidc-ratings/ratings.csv").sample(frac=1, random_state=0)
    rows = rows[rows.groupby("nodule").nodule.transform("size") == 4]
    rows = rows.assign(turn=rows.groupby("nodule").cumcount(), label=np.where(rows.malignancy > 3, "suspicious", "not"))
    said = rows.pivot(index="nodule", columns="turn", values="label")
    looks = rows[rows.turn < 3].groupby(["nodule", "patient"])[["subtlety", "margin", "lobulation", "spiculation"]]
    cohort = mm.Cohort.read(looks.mean().reset_index("patient").assign(label=said[3]).reset_index(drop=True))
    compare(cohort, said[[0, 1, 2]].reset_index(drop=True), 30, "one rating", anonymous=True)


def heart(data):
    """Each rule says yes, says no, or passes. They were written from textbook signs, and not tuned."""
    x = pd.read_csv(data / "heart-4sites/heart.csv")
    rules = {
        "chest pain": (x.cp == 4, x.cp < 4),
        "exercise angina": (x.exang == 1, x.exang == 0),
        "ST depression": (x.oldpeak >= 1.5, x.oldpeak == 0),
        "peak heart rate": (x.thalach < 120, x.thalach > 160),
        "vessels": (x.ca > 0, x.ca == 0),
        "thallium scan": (x.thal > 3, x.thal == 3),
        "age": (x.age > 60, x.age < 45),
    }
    ratings = pd.DataFrame({name: np.select(sides, ["yes", "no"], None) for name, sides in rules.items()})
    # A column that a rule reads gives that rule's labels away, and is refused unless it is named.
    features = list(x.columns.drop(["patient", "site", "disease"]))
    cohort = mm.Cohort.read(data / "heart-4sites/heart.csv", label="disease", features=features)
    compare(cohort, ratings, 100, "the first rule")


if __name__ == "__main__":
    parts = {"lidc-ratings": nodules, "heart-4sites": heart}
    data, names = arguments(__doc__, parts)
    for name in names:
        parts[name](data)
