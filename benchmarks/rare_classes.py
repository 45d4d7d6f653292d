"""The default learner on the rare classes of six picture sets and of phenopackets, beside plain baselines.

Each set's figures replace its earlier ones in results/rare_classes.csv, from which docs/accuracy.png is drawn.
"""

from pathlib import Path

import pandas as pd
from common import RARE_CLASSES, WAYS, arguments, common_and_rare, print_header, print_row, timed, with_interval
from matplotlib.figure import Figure

import metamed as mm

RESULTS = Path(__file__).parent / "results" / "rare_classes.csv"
PLOT = Path(__file__).parents[1] / "docs" / "accuracy.png"
OURS, SITE = "metamed", "site alone"
STYLES = {
    OURS: {"color": "C0", "marker": "o"},
    "logistic regression on the learner's vectors": {"color": "C1", "marker": "s", "linestyle": "--"},
    "logistic regression on frozen features": {"color": "C2", "marker": "s", "linestyle": ":"},
    "nearest mean": {"color": "0.5", "marker": "^", "linestyle": ":"},
}
BASELINES = [*reversed(list(STYLES)[1:]), SITE]


def measure(data, name):
    """A row for each method and number of shots, with its balanced accuracy and interval."""
    common, rare = common_and_rare(data, name)
    # Where nearly all of a disease's patients come from one paper, there are not 5 examples from outside it.
    rare = rare.take(~rare.table.label.isin(mm.ClassEpisodes(rare).left_out))
    # Some of those diseases have only 10 patients, too few for 10 shots and a query.
    shots, count = ((1, 5), 50) if name == "phenopackets" else ((1, 5, 10), 200)
    learner, seconds = timed(mm.train, common)
    report = mm.evaluate(rare, {OURS: learner}, ways=WAYS[name], shots=shots, count=count, calibration=False)
    figures = report.to_frame().query("metric == 'balanced accuracy' and of == ''")
    figures = figures.assign(set=name, ways=WAYS[name], training_seconds=round(seconds))
    return figures[["set", "ways", "shots", "learner", "value", "low", "high", "training_seconds"]].round(2)


def print_set(figures):
    for (name, ways, shots), rows in figures.groupby(["set", "ways", "shots"]):
        rows = rows.set_index("learner")
        print_row(name, ways, shots, with_interval(rows.loc[OURS]), *(rows.value.get(each, "") for each in BASELINES))


def stored(figures):
    """Put one set's figures into the file of results, and return all that it then holds."""
    if RESULTS.exists():
        earlier = pd.read_csv(RESULTS)
        figures = pd.concat([earlier[~earlier.set.isin(figures.set)], figures])
    figures = figures.sort_values("set", key=lambda sets: sets.map(list(WAYS).index), kind="stable")
    RESULTS.parent.mkdir(exist_ok=True)
    figures.to_csv(RESULTS, index=False)
    return figures


def draw(figures):
    """Accuracy by shots, with a panel for each set of pictures. The band is the default learner's 95% interval."""
    sets = figures[figures.set.isin(RARE_CLASSES)].groupby(["set", "ways"], sort=False)
    plot = Figure((9, 5.6), layout="constrained")
    for number, ((name, ways), of_set) in enumerate(sets, 1):
        axes = plot.add_subplot(2, 3, number, title=f"{name}, {ways}-way", xticks=[1, 5, 10], xlim=(0.5, 10.5))
        for method, style in reversed(STYLES.items()):
            rows = of_set[of_set.learner == method]
            axes.plot(rows.shots, rows.value, label=method, markersize=4, **style)
        ours = of_set[of_set.learner == OURS]
        axes.fill_between(ours.shots, ours.low, ours.high, color="C0", alpha=0.12, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.92")
        axes.set_xlabel("Examples of each rare class" if number > len(sets) - 3 else "")
    if plot.axes:
        plot.supylabel("Balanced accuracy, %", fontsize="medium")
        legend = plot.axes[0].get_legend_handles_labels()
        plot.legend(*legend, loc="outside lower center", ncols=4, frameon=False, reverse=True, fontsize="small")
        plot.savefig(PLOT, dpi=130)


if __name__ == "__main__":
    data, names = arguments(__doc__, WAYS)
    print_header("Set", "Ways", "Shots", OURS, *(each.capitalize() for each in BASELINES))
    for name in names:
        print_set(figures := measure(data, name))
        draw(stored(figures))
