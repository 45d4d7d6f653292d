"""Accuracy on rare classes against labels spent: `suggest`'s two policies beside random choice."""

import numpy as np
from common import LARGE_SETS, accuracy, arguments, print_header, print_row
from learners import whitened
from torch import nn

import metamed as mm

RUNS, BUDGETS, WAYS = 8, (10, 20, 30, 45), ("random", "rule", "learned")


def curve(pool, tested, way, seed):
    """The pool's true labels stand in for the expert. With no predictor yet, both policies choose by coverage."""
    order, asked, predictor = np.random.default_rng(seed).permutation(len(pool)), np.zeros(len(pool), bool), None
    learner = mm.Ridge(nn.Identity())
    for budget in BUDGETS:
        if way == "random":
            asked[order[:budget]] = True
        else:
            options = {"count": int(budget - asked.sum()), "policy": way if predictor else "rule", "seed": seed}
            asked[mm.suggest(pool.with_labels(pool.table.label.where(asked)), predictor or learner, **options)] = True
        predictor = mm.adapt(pool.take(asked), learner) if len(pool.take(asked).classes) > 1 else None
        yield accuracy(predictor, tested) if predictor else 100 / len(pool.classes)


if __name__ == "__main__":
    data, names = arguments(__doc__, LARGE_SETS)
    print_header("Set", "Choice", *(f"{budget} labels" for budget in BUDGETS))
    for name in names:
        rare = whitened(data, name)[1]
        halves = [rare.split(share=0.5, seed=seed) for seed in range(RUNS)]
        for way in WAYS:
            curves = np.array([list(curve(*pair, way, seed)) for seed, pair in enumerate(halves)])
            errors = 2 * curves.std(axis=0) / RUNS**0.5
            print_row(name, way, *(f"{m:.1f} ± {e:.1f}" for m, e in zip(curves.mean(axis=0), errors, strict=True)))
