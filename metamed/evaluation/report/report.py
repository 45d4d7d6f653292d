"""Report: what `evaluate` found."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import version
from itertools import product
from typing import Any

import pandas as pd

from metamed.analysis.summary import RESEARCH_ONLY
from metamed.core.output import PathLike, check_writable, replacing, write_csv
from metamed.evaluation.report import latex
from metamed.evaluation.report.figures import Figures
from metamed.evaluation.report.measures import Measures
from metamed.evaluation.report.metrics import GAIN, Wording
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.inputs.base import described
from tasksets.labels import LABEL_TYPES

_MOST_CLASSES_SHOWN = 15


def check_report_path(path: PathLike) -> str:
    """The path's suffix, if a report can be written there."""
    if (suffix := check_writable(path).suffix.lower()) not in (".html", ".json", ".csv", ".tex"):
        raise InputError(f"A report is saved as .html, .json, .csv or .tex, and {path} is none of them. Rename it.")
    return suffix


@dataclass(frozen=True, repr=False)
class Report:
    """Figures with 95% intervals that resample patients.

    It holds no identifier or path. Its only pictures are the `overlays` of masks, which the page alone shows.
    """

    title: str
    figures: list[dict[str, Any]]
    confusion: list[dict[str, Any]]
    reliability: list[dict[str, Any]]
    learners: dict[str, list[dict[str, Any]]]
    data: dict[str, Any]
    settings: dict[str, Any]
    versions: dict[str, str]
    notes: list[str]
    episodes: list[dict[str, Any]]
    wording: Wording
    overlays: Sequence[str] = ()
    date: str = field(default_factory=lambda: date.today().isoformat())

    @classmethod
    def of(
        cls,
        title: str,
        cohort: Cohort,
        wording: Wording,
        by_shots: Mapping[int, Figures | Measures],
        learners: dict[str, list[dict[str, Any]]],
        settings: dict[str, Any],
        notes: list[str],
    ) -> "Report":
        diagnostics: dict[str, list[dict[str, Any]]] = {"confusion": [], "reliability": []}
        for (shots, figures), name in product(by_shots.items(), learners):
            for part, values in figures.diagnostics(name).items():
                diagnostics[part].append({"learner": name, "shots": shots} | values)
        versions = {name: version(name) for name in ("metamed", "torch", "timm", "numpy", "scikit-learn")}
        return cls(
            title,
            [row for each in by_shots.values() for row in each.table()],
            diagnostics["confusion"],
            diagnostics["reliability"],
            learners,
            _summary(cohort),
            {name: value for name, value in settings.items() if value != {}},
            versions | {"python": platform.python_version()},
            list(dict.fromkeys(notes)),
            pd.concat([rows for each in by_shots.values() for rows in each.episode_rows()]).to_dict("records"),
            wording,
        )

    def to_frame(self, episodes: bool = False) -> pd.DataFrame:
        """A row a figure: `learner`, `shots`, `metric`, what it is `of`, `value`, `low` and `high`.

        With `episodes`, a row for each learner, seed and episode instead.
        """
        return pd.DataFrame(self.episodes if episodes else self.figures)

    def save(self, path: PathLike) -> None:
        """Write `.html` (one page that needs no other file), `.json` (everything), `.csv` (a row an episode) or
        `.tex` (a table for a paper, with the first learner's paired gains).
        """
        if (suffix := check_report_path(path)) == ".csv":
            return write_csv(self.to_frame(episodes=True), path)
        text = {".html": _as_page, ".json": _as_json, ".tex": _as_latex}[suffix](self)
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")

    @property
    def headline(self) -> str:
        counts = [counted(self.data[noun + "s"], noun) for noun in ("sample", "patient")]
        classes, noun = len(self.data["classes"]), self.wording.output
        outputs = f", {counted(classes, noun, self.wording.plural)}" if classes else ""
        return f"{self.title}: {counts[0]} of {counts[1]}{outputs}."

    @property
    def summary(self) -> dict[str, str]:
        """The report in plain sentences, by heading."""
        frame, metric, data = self.to_frame(), self.wording.main[0], self.data
        rows = frame[(frame.metric == metric) & (frame.of == "") & (frame.learner == next(iter(self.learners)))]
        best = rows.loc[rows.shots.idxmax()]
        patients = {name: each["patients"] for name, each in data["classes"].items()}
        counts = [f"{name} ({count:,})" for name, count in list(patients.items())[:_MOST_CLASSES_SHOWN]]
        counts += [f"and {len(patients) - len(counts):,} more"] * (len(patients) > len(counts))
        sites = f" at {counted(len(data['sites']), 'site')}" * bool(data["sites"])
        shown = "some patients' pictures, in the overlays" if self.overlays else "no picture"
        return {
            "Purpose": f"A test of {listed(self.learners)} on {described(data['kind'])}, with patients kept apart.",
            "Data": f"{counted(data['samples'], 'sample')} of {counted(data['patients'], 'patient')}{sites}."
            + f" Patients by {self.wording.output}: {', '.join(counts)}." * bool(counts),
            "Accuracy": f'"{best.learner}", {best.shots}-shot: {metric} {with_interval(best, self.wording.digits)}. '
            f"{self.wording.units}, with the 95% interval.",
            "Limits": f"{RESEARCH_ONLY} The figures hold for patients like these, and may be lower at another site.",
            "Date": self.date,
            "Derived from patients": f"Counts and figures. It holds {shown}, and no identifier or path.",
        }

    def grid(self, metrics: list[str], rows: list[str], columns: str, learners_only: bool = False) -> pd.DataFrame:
        """Some figures as text, such as "71.2 (66.0 to 75.9)", laid out by columns of `to_frame`."""
        frame = self.to_frame()
        frame = frame[frame.metric.isin(metrics) & (frame.learner.isin(self.learners) | (not learners_only))]
        frame = frame[(frame.of != "") == ("of" in [*rows, columns])]
        form = "+" * (metrics == [GAIN]) + self.wording.digits
        text = [with_interval(row, form) for row in frame.itertuples()]
        return frame.assign(text=text).pivot_table("text", rows, columns, aggfunc="first", sort=False).fillna("")

    def __str__(self) -> str:
        wording = self.wording
        tables = {"": self.grid(wording.main, ["shots", "learner"], "metric")}
        gains = self.grid([GAIN], ["shots", "learner", "of"], "metric")
        tables[f"Gain in {wording.main[0]}:"] = gains.rename_axis(index={"of": "over"})
        if len(self.data["classes"]) <= _MOST_CLASSES_SHOWN:
            by_class = self.grid(wording.by_class, ["shots", "learner", "of"], "metric", learners_only=True)
            tables[f"By {wording.output}:"] = by_class.rename_axis(index={"of": wording.output})
        parts = ["\n".join(f"{heading}: {text}" for heading, text in self.summary.items())]
        parts.append(f"{self.headline} {wording.units}, with 95% intervals over patients.")
        for heading, table in tables.items():
            if len(table):
                flat = table.rename_axis(columns=None).reset_index()
                parts.append(f"{heading}\n{flat.to_string(index=False)}".lstrip("\n"))
        kept = [f"{name}: {each['kept']}" for name, seeds in self.learners.items() for each in seeds]
        return "\n\n".join([*parts, "\n".join([*kept, *self.notes])])

    __repr__ = __str__


def _as_page(report: Report) -> str:
    from metamed.evaluation.report.page import page

    return page(report)


def _as_json(report: Report) -> str:
    data = {name: value for name, value in asdict(report).items() if name not in ("wording", "overlays")}
    return json.dumps(data, indent=1, allow_nan=False, default=int)


def _as_latex(report: Report) -> str:
    metric, first, frame = report.wording.main[0], next(iter(report.learners)), report.to_frame()
    gains = frame[frame.metric == GAIN]
    # A gain is listed once, under the later of two learners.
    over_first = gains[gains.of == first]
    turned = over_first.assign(
        of=over_first.learner, value=-over_first.value, low=-over_first.high, high=-over_first.low
    )
    gains = pd.concat([gains[gains.learner == first], turned]).set_index(["shots", "of"])
    rows, digits = [], report.wording.digits
    for _, row in frame[(frame.metric == metric) & (frame.of == "")].iterrows():
        key = row.shots, row.learner
        gain = with_interval(gains.loc[key], "+" + digits) if key in gains.index else ""
        rows.append([str(row.shots), row.learner, with_interval(row, digits), gain])
    caption = (
        f"{report.headline} {report.wording.units}, with 95% intervals over patients and seeds. "
        "Gains are paired: all methods answered the same episodes."
    )
    return latex.table(["Shots", "Method", metric[0].upper() + metric[1:], f"Gain of {first}"], rows, caption, names=2)


def with_interval(figure: Any, digits: str) -> str:
    """Such as "71.2 (66.0 to 75.9)"."""
    return f"{figure.value:{digits}} ({figure.low:{digits}} to {figure.high:{digits}})"


def _summary(cohort: Cohort) -> dict[str, Any]:
    table = pd.DataFrame({name: cohort.column(name) for name in ("label", "patient", "site")})
    outputs = table.drop(columns="label").join(LABEL_TYPES[cohort.label_type].exploded(table.label), how="inner")
    counts = {"samples": ("patient", "size"), "patients": ("patient", "nunique")}
    by = {"classes": outputs.groupby("label"), "sites": table.groupby("site")}
    return {
        "kind": cohort.kind,
        "label_type": cohort.label_type,
        "samples": len(table),
        "patients": table.patient.nunique(),
        **{name: rows.agg(**counts).to_dict("index") for name, rows in by.items()},
    }
