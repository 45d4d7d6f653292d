"""A report's plots: what each panel shows, and drawing panels as one picture."""

import io
import warnings
from collections.abc import Container, Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metamed.evaluation.report.metrics import ANY_SHOTS

FORMATS = (".png", ".svg", ".pdf")
_MARK = "Made by metamed"  # In each picture's metadata, so that a later one may replace it.
# Names are users' text, so a $ in one starts no formula. Journals refuse Type 3 fonts.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "metamed", "pdf.fonttype": 42}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "lines.markersize": 4, "axes.titlesize": 10}
_PERCENT = (-2, 102)


class Line(NamedTuple):
    """One line of a panel. Lines of one `label` have one colour throughout a picture, and those with none are grey.

    Attributes:
        style: In matplotlib's notation.
        bars: `[2, points]`, how far each point's interval reaches below and above it.
    """

    label: str
    x: Any
    y: Any
    style: str = "-"
    bars: Any = None


class Panel(NamedTuple):
    """One plot. `axes` are keywords of matplotlib's `Axes.set`, such as its title."""

    lines: list[Line]
    axes: dict[str, Any]


_DIAGONAL = Line("", [0, 100], [0, 100], "--")


def is_plot(file: Path) -> bool:
    """Whether the file is a picture that `drawn` made."""
    return file.suffix.lower() in FORMATS and file.is_file() and _MARK.encode() in file.read_bytes()


def by_shots(figures: pd.DataFrame, metric: str, learners: Container[str], title: str) -> Panel:
    """A metric against the shots, from its rows of a report. Baselines are dotted."""
    figures = figures[figures.shots != ANY_SHOTS]
    shots, methods, lines = sorted(set(figures.shots)), figures.groupby("learner", sort=False), []
    for offset, (name, rows) in zip(np.linspace(-0.2, 0.2, len(methods) + 2)[1:-1], methods, strict=True):
        bars = np.clip([rows.value - rows.low, rows.high - rows.value], 0, None)
        style = "o-" if name in learners else "s:"
        lines.append(Line(str(name), np.searchsorted(shots, rows.shots) + offset, rows.value, style, bars))
    across = {"xlabel": "Shots", "xticks": range(len(shots)), "xticklabels": shots, "xlim": (-0.5, len(shots) - 0.5)}
    return Panel(lines, {"title": title, "ylabel": metric[0].upper() + metric[1:]} | across)


def calibration(names: Iterable[str], bins: Iterable[Any], title: str, outcome: str) -> Panel:
    """How often an `outcome` came true against its stated probability, from each method's bins."""
    tables = zip(names, map(pd.DataFrame, bins), strict=True)
    lines = [Line(name, table.stated, table.right, "o-") for name, table in tables]
    return _in_percent([_DIAGONAL, *lines], title, "Stated probability", outcome)


def curves(methods: Any) -> list[Panel]:
    """The ROC, precision-recall, calibration and decision curves of one class, from a DataFrame of its curves."""
    roc, recall, benefit = [], [], []
    for each in methods.itertuples():
        table = pd.DataFrame(each.thresholds)
        roc.append(Line(each.learner, *each.roc))
        recall.append(Line(each.learner, *each.precision_recall))
        benefit.append(Line(each.learner, 100 * table.threshold, table["net benefit"]))
    output, prevalence = each.of, each.prevalence  # These, and treating everybody, are alike for all methods.
    everybody = Line("", 100 * table.threshold, table["net benefit of treating all"])
    chance, nobody = (Line("", [0, 100], [level, level], "--") for level in (prevalence, 0))
    decision = _in_percent([everybody, nobody, *benefit], f"{output}: decision curve", "Threshold", "Net benefit")
    decision.axes["ylim"] = (-0.3 * prevalence, 1.1 * prevalence)
    return [
        _in_percent([_DIAGONAL, *roc], f"{output}: ROC", "False alarms", "Sensitivity"),
        _in_percent([chance, *recall], f"{output}: precision and recall", "Sensitivity", "Positive predictive value"),
        calibration(methods.learner, methods.calibration, f"{output}: calibration", "Cases"),
        decision,
    ]


def volumes(cases: pd.DataFrame, organ: str) -> Panel:
    """Each test case's predicted volume of one organ against the true one."""
    lines = [
        Line(str(name), rows["true volume"], rows["predicted volume"], "o") for name, rows in cases.groupby("learner")
    ]
    equal = [0, cases["true volume"].max()]
    axes = {"title": f"Organ: {organ}", "xlabel": "True volume", "ylabel": "Predicted volume"}
    return Panel([Line("", equal, equal, "--"), *lines], axes)


def _in_percent(lines: list[Line], title: str, across: str, up: str) -> Panel:
    return Panel(
        lines, {"title": title, "xlabel": f"{across}, %", "ylabel": f"{up}, %", "xlim": _PERCENT, "ylim": _PERCENT}
    )


def drawn(panels: Sequence[Panel], suffix: str) -> bytes:
    """The panels as one picture, four in a row, with one legend below them. `suffix` is one of `FORMATS`."""
    import matplotlib
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(line.label for panel in panels for line in panel.lines if line.label))
    colours = dict(zip(labels, cycle(f"C{number}" for number in range(10)))) | {"": "0.7"}
    rows, columns, handles = -(-len(panels) // 4), min(len(panels), 4), {}
    size = max(3.1 * columns, 4.6), 3 * rows + 0.25 * len(labels) / columns + 0.3
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            for label, x, y, style, bars in panel.lines:
                handles[label] = axes.errorbar(x, y, bars, fmt=style, color=colours[label], capsize=2)
            axes.set(**panel.axes)
            axes.grid(axis="y", color="0.92")
        # A label that starts with "_" would be left out of the legend.
        legend: Any = [handles[label] for label in labels], [f" {label[:50]}" for label in labels]
        figure.legend(*legend, loc="outside lower center", ncols=max(1, columns - 1), frameon=False)
        figure.savefig(picture := io.BytesIO(), format=suffix[1:], dpi=200, metadata={"Creator": _MARK})
    return picture.getvalue()
