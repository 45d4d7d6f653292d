"""Report: what `evaluate` found."""

import base64
import json
import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import version
from importlib.resources import files
from typing import Any, ClassVar, NamedTuple

import jinja2
import pandas as pd

from metamed.analysis.summary import RESEARCH_ONLY
from metamed.core.output import PathLike, check_writable, csv_text, write_file
from metamed.evaluation.report import latex, metrics, plots
from metamed.evaluation.report.metrics import GAIN, Row, Wording
from tasksets.common.errors import InputError, counted, listed, unknown
from tasksets.inputs.base import described

_MOST_CLASSES_SHOWN = 15
_LIBRARIES = ("metamed", "torch", "timm", "numpy", "scipy", "pandas", "scikit-learn", "pillow")


def check_report_path(path: PathLike) -> str:
    """The path's suffix, if a report can be written there."""
    if (suffix := check_writable(path).suffix.lower()) not in (".html", ".json", ".csv", ".tex", *plots.FORMATS):
        raise InputError(
            f"A report is saved as .html, .json, .csv, .tex, .png, .svg or .pdf, and {path} is none of them. Rename it."
        )
    return suffix


def versions() -> dict[str, str]:
    """Those of Python and of the libraries that a result depends on."""
    return {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()}


class Table(NamedTuple):
    """One table of a report, whose cells are text."""

    heading: str
    explanation: str
    cells: pd.DataFrame


@dataclass(frozen=True, repr=False)
class Report:
    """Figures with 95% intervals that resample patients. It prints as text, and a notebook shows its page.

    It holds no identifier or path. Its only pictures of patients are the `overlays` of masks, which the page shows.

    Attributes:
        figures: What `to_frame` gives.
        protocol: How the data was divided, such as "2-way episodes".
        curves: For predictors and folds, each class's ROC, precision-recall, calibration and decision curves.
        cases: For masks, the figures of each test case and organ.
    """

    keys: ClassVar[list[str]] = ["shots", "learner"]  # What names a row of its tables.
    _gains: ClassVar = [GAIN]  # Those that it shows.
    _heading: ClassVar = "{}-shot"  # For a number of shots.

    title: str
    figures: list[Row]
    protocol: str
    learners: dict[str, list[Row]]
    data: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]
    episodes: list[Row]
    wording: Wording
    confusion: Sequence[Row] = ()
    reliability: Sequence[Row] = ()
    curves: Sequence[Row] = ()
    cases: Sequence[Row] = ()
    overlays: Sequence[str] = ()
    versions: dict[str, str] = field(default_factory=versions)
    date: str = field(default_factory=lambda: date.today().isoformat())

    def to_frame(self, episodes: bool = False) -> pd.DataFrame:
        """The figures, a row each: `learner`, `shots`, `metric`, what it is `of`, `value`, `low` and `high`.

        With `episodes`, a row for each learner, seed and episode instead.
        """
        return pd.DataFrame(self.episodes if episodes else self.figures)

    def to_dict(self) -> dict[str, Any]:
        """All that a `.json` file of it holds."""
        return {name: value for name, value in asdict(self).items() if name not in ("wording", "overlays")}

    def save(self, path: PathLike, plot: str | None = None) -> None:
        """Write the report in the format that the path's suffix names.

        That is `.html` (one page that needs no other file), `.json` (everything), `.csv` (a row an episode), `.tex`
        (a table for a paper), or `.png`, `.svg` or `.pdf` (its plots).

        Args:
            plot: For a picture, the one plot to draw, such as "shots". By default all are drawn.
        """
        suffix = check_report_path(path)
        content: str | bytes
        if suffix in plots.FORMATS:
            panels = self.panels()
            if plot and plot not in panels:
                raise unknown("plot in this report", plot, panels)
            content = plots.drawn(panels[plot] if plot else [each for some in panels.values() for each in some], suffix)
        elif plot:
            raise InputError(f"plot= is for a picture, and {path} is none. Save it as .png, .svg or .pdf.")
        elif suffix == ".csv":
            content = csv_text(self.to_frame(episodes=True))
        elif suffix == ".json":
            content = json.dumps(self.to_dict(), indent=1, allow_nan=False, default=int)
        else:
            content = self._latex() if suffix == ".tex" else self._page()
        write_file(path, content)

    @property
    def headline(self) -> str:
        """What was tested, on how much data and in what way."""
        classes = self.data["classes"]
        outputs = classes and counted(len(classes), self.wording.output, self.wording.plural)
        return f"{self.title}: {', '.join(filter(None, [self._size, outputs, self.protocol]))}."

    @property
    def summary(self) -> dict[str, str]:
        """The report in plain sentences, by heading."""
        data, wording = self.data, self.wording
        counts = [f"{name} ({each['patients']:,})" for name, each in data["classes"].items()]
        if len(counts) > _MOST_CLASSES_SHOWN:
            counts[_MOST_CLASSES_SHOWN:] = [f"and {len(counts) - _MOST_CLASSES_SHOWN:,} more"]
        sites = f" at {counted(len(data['sites']), 'site')}" if data["sites"] else ""
        by_output = f" Patients by {wording.output}: {', '.join(counts)}." if counts else ""
        accuracies, leading = "", self._leading()
        for name in self.learners:
            last = leading[leading.learner == name].iloc[-1]  # That of the most shots, or of all the episodes.
            method = f'"{name}", {last.column}'.removesuffix(", ")
            accuracies += f"{method}: {last.metric} {self._text(last)}. "
        shown = "some patients' pictures, in the overlays" if self.overlays else "no picture"
        return {
            "Purpose": f"A test of {listed(self.learners)} on {described(data['kind'])}, with patients kept apart.",
            "Data": f"{self._size}{sites}.{by_output}",
            "Accuracy": f"{accuracies}{wording.units}, with the 95% interval.",
            "Limits": f"{RESEARCH_ONLY} The figures hold for patients like these, and may be lower at another site.",
            "Date": self.date,
            "Derived from patients": f"Counts and figures{', also of single cases' if self.cases else ''}. "
            f"It holds {shown}, and no identifier or path.",
        }

    @property
    def _size(self) -> str:
        return f"{counted(self.data['samples'], 'sample')} of {counted(self.data['patients'], 'patient')}"

    def tables(self) -> list[Table]:
        """The tables that printing and the page show."""
        frame, wording = self.to_frame(), self.wording
        is_main = frame.metric.isin(wording.main) & (frame.of == "")
        gains = frame[frame.metric.isin(self._gains)].rename(columns={"of": "over"})
        tables = [
            Table("Results", wording.meaning, self._grid(frame[is_main])),
            Table(f"Gain in {wording.main[0]}", metrics.ABOUT_GAINS, self._grid(gains, "over")),
        ]
        own = frame[frame.learner.isin(self.learners) & ~is_main]
        own[wording.output] = own.of.replace("", "(all)")
        by_output = {"By {}": (wording.by_class, wording.by_class_meaning)}
        if frame.metric.isin(metrics.COUNTS).any():
            by_output = metrics.VALIDATION_TABLES
        for heading, (names, explanation) in (by_output | metrics.SAFEGUARD_TABLE).items():
            cells = self._grid(own[own.metric.isin(names)], wording.output)
            tables.append(Table(heading.format(wording.output), explanation, cells))
        for column in self.settings.get("subgroups", ()):
            rows = frame[frame.metric.str.endswith(suffix := f" by {column}")]
            cells = self._grid(rows.assign(figure=rows.metric.str.removesuffix(suffix)), "figure", columns="of")
            tables.append(Table(f"By {column}", metrics.ABOUT_GROUPS, cells))
        return [table for table in tables if len(table.cells)]

    def panels(self) -> dict[str, list[plots.Panel]]:
        """The panels of each of its plots, by the plot's name."""
        if self.curves:
            return {"curves": [panel for _, rows in _grouped(self.curves, "of") for panel in plots.curves(rows)]}
        panels = {"shots": [plots.by_shots(self._leading(), self.wording.main[0], self.learners, self.protocol)]}
        if calibrated := [each for each in self.reliability if each["bins"]]:
            panels["calibration"] = [
                plots.calibration(rows.learner, rows.bins, self._heading.format(shots), "Right answers")
                for shots, rows in _grouped(calibrated, "shots")
            ]
        if self.cases:
            panels["volumes"] = [plots.volumes(rows, organ) for organ, rows in _grouped(self.cases, "organ")]
        return panels

    def __str__(self) -> str:
        parts = ["\n".join(f"{heading}: {text}" for heading, text in self.summary.items())]
        parts.append(f"{self.headline} {self.wording.units}, with 95% intervals over patients.")
        for heading, _, cells in self.tables():
            if self.wording.output not in cells.index.names or len(self.data["classes"]) <= _MOST_CLASSES_SHOWN:
                parts.append(f"{heading}:\n{cells.reset_index(allow_duplicates=True).to_string(index=False)}")
        if self.cases:
            worst = pd.DataFrame(self.cases).groupby(self.keys, sort=False).head(3)
            parts.append(f"The largest errors of volume:\n{worst.round(1).to_string(index=False)}")
        kept = [f"{name}: {each['kept']}" for name, seeds in self.learners.items() for each in seeds]
        return "\n\n".join([*parts, "\n".join([*kept, *self.notes])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._page(whole=False)

    def _leading(self) -> pd.DataFrame:
        """Each method's rows of the first metric, with the `heading` and the `column` that a table puts them under."""
        frame, metric = self.to_frame(), self.wording.main[0]
        frame = frame.assign(heading=metric[0].upper() + metric[1:], column=frame.shots.map(self._heading.format))
        return frame[(frame.metric == metric) & (frame.of == "")]

    def _grid(self, figures: pd.DataFrame, *rows: str, columns: str = "metric") -> pd.DataFrame:
        """Figures as text, in a row for each method and each value of the columns `rows`."""
        texts = figures.assign(text=list(map(self._text, figures.itertuples())))
        grid = texts.pivot_table("text", [*self.keys, *filter(None, rows)], columns, aggfunc="first", sort=False)
        return grid.fillna("").rename_axis(columns=None)

    def _text(self, figure: Any) -> str:
        """Such as "71.2 (66.0 to 75.9)"."""
        digits = "+" * (figure.metric in self._gains) + metrics.DIGITS.get(figure.metric, self.wording.digits)
        if figure.low == figure.high and float(figure.value).is_integer() and figure.metric not in metrics.DIGITS:
            return f"{figure.value:,.0f}"
        return f"{figure.value:{digits}} ({figure.low:{digits}} to {figure.high:{digits}})"

    def _page(self, whole: bool = True) -> str:
        """The HTML page; or, unless it is to be `whole`, what a notebook shows of it."""
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
        pictures = {name: base64.b64encode(plots.drawn(each, ".svg")).decode() for name, each in self.panels().items()}
        return template.render(report=self, pictures=pictures, whole=whole)

    def _latex(self) -> str:
        wording, first, frame = self.wording, next(iter(self.learners)), self.to_frame()
        gains = frame.assign(heading=f"Gain of {first}", column=frame.shots.map(self._heading.format))
        # A gain is listed once, under the later of two learners.
        own, over = (gains[(gains.metric == GAIN) & (gains[side] == first)] for side in ("learner", "of"))
        gains = pd.concat([own.assign(learner=own.of), over.assign(value=-over.value, low=-over.high, high=-over.low)])
        figures = self._leading()
        figures["untrained"] = figures.learner.isin(untrained(self.learners))
        cells = latex.with_best(latex.with_intervals(figures, wording.digits), wording.best)
        paired = "Gains are paired: all methods answered the same cases."
        caption = " ".join([self.headline, f"{wording.units}.", latex.INTERVALS, paired, *self.notes])
        return latex.table([cells, latex.with_intervals(gains, "+" + wording.digits)], caption)


class ValidationReport(Report):
    """The report on predictors, or on folds, whose figures are of a whole cohort and not of episodes."""

    keys: ClassVar = ["learner"]
    _gains: ClassVar = [GAIN, metrics.AUROC_GAIN]
    _heading: ClassVar = ""


def _grouped(rows: Sequence[Row], key: str) -> Iterable[tuple[Any, pd.DataFrame]]:
    return pd.DataFrame(rows).groupby(key)


def untrained(learners: dict[str, list[Row]]) -> list[str]:
    """The names of the learners of which any seed has its starting weights."""
    return [name for name, seeds in learners.items() if any(each.get("untrained") for each in seeds)]
