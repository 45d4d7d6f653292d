"""The untrained default against a standardised logistic regression, on tables with two classes."""

import numpy as np
import pandas as pd
from common import arguments, print_header, print_row
from sklearn import datasets
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metamed as mm

SHOTS, EPISODES, QUERIES = (5, 20, 100), 20, 100
TITLES = {
    "heart-4sites": "heart-4sites: default / logistic regression",
    "breast": "breast cancer",
    "diabetes": "diabetes, progression above the median",
}


def heart(data):
    table = pd.read_csv(data / "heart-4sites/heart.csv").drop(columns=["site", "patient"])
    return table, table.pop("disease")


def breast(data):
    return datasets.load_breast_cancer(return_X_y=True, as_frame=True)


def diabetes(data):
    table, progression = datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return table, progression > progression.median()


def aurocs(table, positive, shots, rng):
    """Those of the default and of logistic regression, on one random episode."""
    sides = [rng.permutation(np.flatnonzero(positive == side)) for side in (False, True)]
    shown = np.concatenate([rows[:shots] for rows in sides])
    asked = np.concatenate([rows[shots : shots + QUERIES] for rows in sides])
    predictor = mm.adapt(mm.Cohort.read(table.iloc[shown].assign(label=positive[shown]), patient="each-row"))
    peer = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression(C=0.1))
    theirs = peer.fit(table.iloc[shown], positive[shown]).decision_function(table.iloc[asked])
    ours = predictor.scores(table.iloc[asked]).diff()[:, 0]
    return [100 * roc_auc_score(positive[asked], scores) for scores in (ours, theirs)]


if __name__ == "__main__":
    loaders = {"heart-4sites": heart, "breast": breast, "diabetes": diabetes}
    data, names = arguments(__doc__, loaders)
    print_header("Patients a class", *SHOTS)
    for name in names:
        (table, labels), rng = loaders[name](data), np.random.default_rng(0)
        positive = (labels == labels.max()).to_numpy()
        means = [np.mean([aurocs(table, positive, shots, rng) for _ in range(EPISODES)], axis=0) for shots in SHOTS]
        print_row(TITLES[name], *(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in means))
