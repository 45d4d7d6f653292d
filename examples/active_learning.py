"""Suggest, label and adapt, round after round, on pictures of cells. Their true labels stand in for the expert.

python examples/active_learning.py SHEET_OR_FOLDER, such as the blood cells of Acevedo et al. (2020). With no argument
it downloads BloodMNIST, which is made from them.
"""

import sys

import numpy as np

import metamed as mm

cells = mm.Cohort.read(sys.argv[1] if sys.argv[1:] else "bloodmnist", patient="each-row")
pool, tested = cells.take(np.random.default_rng(0).permutation(len(cells))[:400]).split(share=0.3)

expert = pool.table.label
asked, predictor = np.zeros(len(pool), bool), None
for _ in range(4):
    so_far = pool.with_labels(expert.where(asked))
    asked[mm.suggest(so_far, predictor, count=10)] = True  # By coverage at first, and then by doubt too.
    predictor = mm.adapt(pool.take(asked), unlabelled=pool.take(~asked).without_labels())
    right = tested.table.label == predictor.predict(tested)
    print(f"{asked.sum()} labels of {len(predictor.classes)} classes: {right.mean():.0%} of the other cells are right")
