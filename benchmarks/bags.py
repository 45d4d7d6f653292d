"""Bags by cross-validation, with each pooling, and how well the instance scores find labelled nuclei."""

import numpy as np
import pandas as pd
from common import accuracy, arguments, print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metamed as mm

ENCODERS = ("bag", "bag-mean", "bag-max", "bag-attention")


def colon(data):
    """The cohort, each instance's plain features (its colours' means and spreads), its bag, and its own label."""
    with np.load(data / "colon-bags/bags.npz") as saved:
        patches, bags, nuclei = saved["images"], saved["bag"], saved["instance_label"]
    labels = pd.read_csv(data / "colon-bags/bags.csv", index_col="bag").label[bags].to_numpy()
    plain = np.hstack([patches.mean(axis=(1, 2)), patches.std(axis=(1, 2))])
    return mm.Cohort.from_arrays(patches, labels, bags=bags), plain, bags, nuclei


def table(data, name):
    rows = pd.read_csv(sheet := data / f"mil-tables/{name}.csv")
    return mm.Cohort.read(sheet, bag="bag"), rows.drop(columns=["bag", "label"]).to_numpy(), rows.bag, None


def cross_validate(name, cohort, plain, bags, nuclei):
    places, labels = pd.factorize(bags)[0], cohort.table.label
    means, found = pd.DataFrame(plain).groupby(places).mean().to_numpy(), {each: [] for each in (*ENCODERS, "plain")}
    for known, unseen in StratifiedKFold(10 if nuclei is None else 5, shuffle=True, random_state=0).split(
        means, labels
    ):
        rows = np.concatenate([np.flatnonzero(places == bag) for bag in unseen])
        for encoder in ENCODERS:
            predictor = mm.adapt(cohort.take(known), mm.train(cohort.take(known), encoder=encoder))
            scores = np.concatenate(predictor.instance_scores(cohort.take(unseen)))[:, 1]
            found[encoder].append((accuracy(predictor, cohort.take(unseen)), rows, scores))
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
        right = balanced_accuracy_score(labels[unseen], model.fit(means[known], labels[known]).predict(means[unseen]))
        found["plain"].append((100 * right, rows, model.decision_function(plain[rows])))
    print_row(name, "bag accuracy", *(np.mean([fold[0] for fold in folds]) for folds in found.values()))
    if nuclei is None:
        return
    for what, counted in [("all bags", places >= 0), ("positive bags", (labels == "1").to_numpy()[places])]:
        areas = (
            [roc_auc_score(nuclei[rows][counted[rows]], scores[counted[rows]]) for _, rows, scores in folds]
            for folds in found.values()
        )
        print_row(name, f"instance AUROC, {what}", *(100 * np.mean(each) for each in areas))


if __name__ == "__main__":
    data, names = arguments(__doc__, ["musk1", "ucsb_breast", "colon-bags"])
    print_header("Set", "Figure", *ENCODERS, "Logistic regression on bag means")
    for name in names:
        cross_validate(name, *(colon(data) if name == "colon-bags" else table(data, name)))
