"""A report as one HTML page, with its plots inside it."""

import base64
import io
import warnings
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from metamed.evaluation.report.metrics import ACCURACY, GAIN

if TYPE_CHECKING:
    from metamed.evaluation.report.report import Report

_MOST_CLASSES_IN_A_GRID = 25
# Names are users' text: a $ in one starts no formula, and the browser's fonts draw it.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "metamed", "font.size": 10}


def page(report: "Report") -> str:
    source = files("metamed.evaluation.report").joinpath("report.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True).from_string(
        source
    )
    frame = report.to_frame()
    groups = [metric for metric in frame.metric.unique() if metric.startswith(f"{ACCURACY} by ")]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        plots = {
            "accuracy": _accuracy_plot(report, frame),
            "reliability": report.reliability and _reliability_plot(report),
        }
    return template.render(
        report=report,
        plots=plots,
        main=report.grid(report.wording.main, ["shots", "learner"], "metric"),
        gains=report.grid([GAIN], ["shots", "learner"], "of"),
        by_class=report.grid(report.wording.by_class, ["shots", "learner", "of"], "metric", learners_only=True),
        by_group={metric: report.grid([metric], ["shots", "of"], "learner") for metric in groups},
        confusions=[
            (each, pd.DataFrame(each["percent"]).T.sort_index(axis="columns").fillna(0))
            for each in report.confusion
            if 0 < len(each["percent"]) <= _MOST_CLASSES_IN_A_GRID
        ],
    )


def _accuracy_plot(report: "Report", frame: pd.DataFrame) -> str:
    axes = _axes("Shots", lead := report.wording.main[0])
    shots = sorted(frame.shots.unique())
    methods = frame[(frame.metric == lead) & (frame.of == "")].groupby("learner", sort=False)
    lines = []
    for number, (name, rows) in enumerate(methods):
        places = np.searchsorted(shots, rows.shots) + 0.05 * (number - (len(methods) - 1) / 2)
        bars = np.clip([rows.value - rows.low, rows.high - rows.value], 0, None)
        style = "o-" if name in report.learners else "s:"
        lines.append(axes.errorbar(places, rows.value, bars, fmt=style, capsize=2, markersize=4))
    axes.set_xticks(range(len(shots)), map(str, shots))
    axes.set_xlim(-0.5, len(shots) - 0.5)
    return _embedded(axes, lines, [name for name, _ in methods])


def _reliability_plot(report: "Report") -> str:
    axes = _axes("Stated probability, %", "Share right, %")
    axes.plot([0, 100], [0, 100], color="0.7", linewidth=1)
    curves = [each for each in report.reliability if each["bins"]]
    lines = [axes.plot(*pd.DataFrame(each["bins"]).to_numpy().T, "o-", markersize=4)[0] for each in curves]
    return _embedded(axes, lines, [f"{each['learner']}, {each['shots']}-shot" for each in curves])


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(7.5, 3.6), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up[0].upper() + up[1:])
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    return axes


def _embedded(axes: Axes, lines: list, names: list[str]) -> str:
    axes.legend(lines, [f" {name[:40]}" for name in names], frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
