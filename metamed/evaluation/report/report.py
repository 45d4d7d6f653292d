"""Report: what `evaluate` found."""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import pandas as pd

from metamed.core.output import PathLike, check_writable, replacing, write_csv
from metamed.evaluation.report.figures import Breakdowns, Figures
from metamed.evaluation.report.measures import Measures
from metamed.evaluation.report.metrics import GAIN, WORDING, Wording
from metamed.evaluation.trials import Trial
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.labels.findings import findings_in

_MOST_CLASSES_SHOWN = 15


def check_report_path(path: PathLike) -> str:
    """The path's suffix, if a report can be written there."""
    if (suffix := check_writable(path).suffix.lower()) not in (".html", ".json", ".csv"):
        raise InputError(f"A report is saved as .html, .json or .csv, and {path} is none of them. Rename it.")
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
    overlays: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        title: str,
        cohort: Cohort,
        trials: list[Trial],
        breakdowns: Breakdowns,
        learners: dict[str, list[dict[str, Any]]],
        settings: dict[str, Any],
        notes: list[str],
    ) -> "Report":
        by_shots: dict[int, Figures | Measures] = {}
        for shots in sorted({trial.shots for trial in trials}):
            some = [trial for trial in trials if trial.shots == shots]
            by_class = cohort.label_type == "class"
            by_shots[shots] = (
                Figures(cohort, some, breakdowns) if by_class else Measures(cohort, some, list(breakdowns.baselines))
            )
        pairs = [
            ({"learner": name, "shots": shots}, each, name)
            for shots, each in by_shots.items()
            if isinstance(each, Figures)
            for name in learners
        ]
        versions = {name: version(name) for name in ("metamed", "torch", "timm", "numpy", "scikit-learn")}
        return cls(
            title,
            [row for each in by_shots.values() for row in each.table()],
            [key | {"percent": each.confusion(name)} for key, each, name in pairs],
            [key | {"bins": each.reliability(name)} for key, each, name in pairs],
            learners,
            _summary(cohort),
            {name: value for name, value in settings.items() if value != {}},
            versions | {"python": platform.python_version()},
            notes,
            pd.concat([rows for each in by_shots.values() for rows in each.episode_rows()]).to_dict("records"),
        )

    def to_frame(self, episodes: bool = False) -> pd.DataFrame:
        """A row a figure: `learner`, `shots`, `metric`, what it is `of`, `value`, `low` and `high`.

        With `episodes`, a row for each learner, seed and episode instead.
        """
        return pd.DataFrame(self.episodes if episodes else self.figures)

    def save(self, path: PathLike) -> None:
        """Write `.html` (one page that needs no other file), `.json` (everything) or `.csv` (a row an episode)."""
        from metamed.evaluation.report.page import page

        if (suffix := check_report_path(path)) == ".csv":
            return write_csv(self.to_frame(episodes=True), path)
        data = {name: value for name, value in asdict(self).items() if name != "overlays"}
        text = page(self) if suffix == ".html" else json.dumps(data, indent=1, allow_nan=False, default=int)
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8")

    @property
    def headline(self) -> str:
        counts = [counted(self.data[noun + "s"], noun) for noun in ("sample", "patient")]
        classes, noun = len(self.data["classes"]), self.wording.output
        outputs = f", {counted(classes, noun, 'classes' if noun == 'class' else None)}" if classes else ""
        return f"{self.title}: {counts[0]} of {counts[1]}{outputs}."

    @property
    def wording(self) -> Wording:
        return WORDING[self.data["label_type"]]

    def grid(self, metrics: list[str], rows: list[str], columns: str, learners_only: bool = False) -> pd.DataFrame:
        """Some figures as text, such as "71.2 (66.0 to 75.9)", laid out by columns of `to_frame`."""
        frame = self.to_frame()
        frame = frame[frame.metric.isin(metrics) & (frame.learner.isin(self.learners) | (not learners_only))]
        frame = frame[(frame.of != "") == ("of" in [*rows, columns])]
        form = "+" * (metrics == [GAIN]) + (".3g" if self.data["label_type"] == "number" else ".1f")
        text = [
            f"{v:{form}} ({low:{form}} to {high:{form}})" for v, low, high in frame[["value", "low", "high"]].to_numpy()
        ]
        return frame.assign(text=text).pivot_table("text", rows, columns, aggfunc="first", sort=False).fillna("")

    def __str__(self) -> str:
        wording = self.wording
        tables = {"": self.grid(wording.main, ["shots", "learner"], "metric")}
        tables[f"Gain in {wording.main[0]} over:"] = self.grid([GAIN], ["shots", "learner", "of"], "metric")
        if len(self.data["classes"]) <= _MOST_CLASSES_SHOWN:
            tables[f"By {wording.output}:"] = self.grid(
                wording.by_class, ["shots", "learner", "of"], "metric", learners_only=True
            )
        parts = [f"{self.headline} {wording.units}, with 95% intervals over patients."]
        for heading, table in tables.items():
            if len(table):
                flat = table.rename_axis(columns=None).reset_index().rename(columns={"of": ""})
                parts.append(f"{heading}\n{flat.to_string(index=False)}".lstrip("\n"))
        kept = [f"{name}: {each['kept']}" for name, seeds in self.learners.items() for each in seeds]
        return "\n\n".join([*parts, "\n".join([*kept, *self.notes])])

    __repr__ = __str__


def _summary(cohort: Cohort) -> dict[str, Any]:
    table = pd.DataFrame({name: cohort.column(name) for name in ("label", "patient", "site")})
    outputs = table[table.label.isin(cohort.classes)]  # Numbers and the paths of masks are no classes.
    if cohort.label_type == "multilabel":
        outputs = table.assign(label=table.label.map(findings_in)).explode("label")
    counts = {"samples": ("patient", "size"), "patients": ("patient", "nunique")}
    by = {"classes": outputs.groupby("label"), "sites": table.groupby("site")}
    return {
        **{
            "kind": cohort.kind,
            "label_type": cohort.label_type,
            "samples": len(table),
            "patients": table.patient.nunique(),
        },
        **{name: rows.agg(**counts).to_dict("index") for name, rows in by.items()},
    }
