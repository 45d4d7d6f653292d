"""Accuracy on rare classes against labels spent: `suggest` beside random choice. It also draws active.svg."""

import matplotlib
import numpy as np
from common import RARE_CLASSES, accuracy, arguments, common_and_rare, print_header, print_row
from matplotlib.figure import Figure

import metamed as mm

RUNS, BUDGETS, WAYS = 12, (10, 15, 20, 30, 45, 60), ("random", "coverage alone", "with the predictor")


def curve(pool, tested, learner, way, seed):
    """The pool's true labels stand in for the expert."""
    order, asked, predictor = np.random.default_rng(seed).permutation(len(pool)), np.zeros(len(pool), bool), None
    for budget in BUDGETS:
        if way == "random":
            asked[order[:budget]] = True
        else:
            so_far, guide = pool.with_labels(pool.table.label.where(asked)), way == WAYS[2] and predictor
            asked[mm.suggest(so_far, guide or learner, count=int(budget - asked.sum()), seed=seed)] = True
        predictor = mm.adapt(pool.take(asked), learner) if len(pool.take(asked).classes) > 1 else None
        yield accuracy(predictor, tested) if predictor else 100 / len(pool.classes)


if __name__ == "__main__":
    data, names = arguments(__doc__, RARE_CLASSES)
    figure = Figure(figsize=(3.2 * len(names), 3), layout="constrained")
    print_header("Set", "Choice", *(f"{budget} labels" for budget in BUDGETS))
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        common, rare = common_and_rare(data, name)
        learner, halves = mm.train(common), [rare.split(share=0.5, seed=seed) for seed in range(RUNS)]
        for way in WAYS:
            curves = np.array([list(curve(*pair, learner, way, seed)) for seed, pair in enumerate(halves)])
            mean, error = curves.mean(axis=0), 2 * curves.std(axis=0) / RUNS**0.5
            print_row(name, way, *mean)
            axes.plot(BUDGETS, mean, "o-", markersize=3, label=way)
            axes.fill_between(BUDGETS, mean - error, mean + error, alpha=0.15)
        axes.set(title=name, xlabel="Labels spent")
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("Balanced accuracy, %")
    figure.axes[0].legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "metamed"}):
        figure.savefig("active.svg", metadata={"Date": None, "Creator": None})
