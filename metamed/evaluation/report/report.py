"""Report: what `evaluate` found."""

import base64
import json
import platform
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import version
from importlib.resources import files
from typing import Any, ClassVar, NamedTuple

import jinja2
import pandas as pd

from metamed.analysis.summary import RESEARCH_ONLY
from metamed.core.output import PathLike, check_writable, write_csv, write_file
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
    _gains: ClassVar[list[str]] = [GAIN]  # Those that it shows.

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
        if suffix in plots.FORMATS:
            panels = self.panels()
            if plot and plot not in panels:
                raise unknown("plot in this report", plot, panels)
            content = plots.drawn(panels[plot] if plot else [each for some in panels.values() for each in some], suffix)
        elif plot:
            raise InputError(f"plot= is for a picture, and {path} is none. Save it as .png, .svg or .pdf.")
        elif suffix == ".csv":
            return write_csv(self.to_frame(episodes=True), path)
        else:
            content = {".html": self._page, ".json": self._json, ".tex": self._latex}[suffix]().encode()
        write_file(path, content)

    @property
    def headline(self) -> str:
        """What was tested, on how much data and in what way."""
        data, wording = self.data, self.wording
        size = f"{counted(data['samples'], 'sample')} of {counted(data['patients'], 'patient')}"
        outputs = data["classes"] and counted(len(data["classes"]), wording.output, wording.plural)
        return f"{self.title}: {', '.join(filter(None, [size, outputs, self.protocol]))}."

    @property
    def summary(self) -> dict[str, str]:
        """The report in plain sentences, by heading."""
        data, accuracies = self.data, " ".join(map(self._accuracy_of, self.learners))
        counts = [f"{name} ({each['patients']:,})" for name, each in data["classes"].items()]
        if len(counts) > _MOST_CLASSES_SHOWN:
            counts[_MOST_CLASSES_SHOWN:] = [f"and {len(counts) - _MOST_CLASSES_SHOWN:,} more"]
        sites = f" at {counted(len(data['sites']), 'site')}" * bool(data["sites"])
        shown = "some patients' pictures, in the overlays" if self.overlays else "no picture"
        return {
            "Purpose": f"A test of {listed(self.learners)} on {described(data['kind'])}, with patients kept apart.",
            "Data": f"{counted(data['samples'], 'sample')} of {counted(data['patients'], 'patient')}{sites}."
            + f" Patients by {self.wording.output}: {', '.join(counts)}." * bool(counts),
            "Accuracy": f"{accuracies} {self.wording.units}, with the 95% interval.",
            "Limits": f"{RESEARCH_ONLY} The figures hold for patients like these, and may be lower at another site.",
            "Date": self.date,
            "Derived from patients": f"Counts and figures{', also of single cases' * bool(self.cases)}. "
            f"It holds {shown}, and no identifier or path.",
        }

    def _accuracy_of(self, learner: str) -> str:
        """A sentence with the learner's main figure: that of the most shots, or of all the episodes."""
        leading = self._leading()
        best = leading[leading.learner == learner].iloc[-1]
        method = ", ".join(filter(None, [f'"{learner}"', self._column(best.shots)]))
        return f"{method}: {self.wording.main[0]} {self._text(best)}."

    def tables(self) -> list[Table]:
        """The tables that printing and the page show."""
        frame, wording = self.to_frame(), self.wording
        gains = self._grid(frame[frame.metric.isin(self._gains)].rename(columns={"of": "over"}), "over", "metric")
        tables = [
            Table("Results", wording.meaning, self._grid(frame[frame.metric.isin(wording.main) & (frame.of == "")])),
            Table(f"Gain in {wording.main[0]}", metrics.ABOUT_GAINS, gains),
            *self._by_output(frame[frame.learner.isin(self.learners)].rename(columns={"of": wording.output})),
        ]
        for column in self.settings.get("subgroups", ()):
            rows = frame[frame.metric.str.endswith(suffix := f" by {column}")]
            cells = self._grid(rows.assign(figure=rows.metric.str.removesuffix(suffix)), "figure", "of")
            tables.append(Table(f"By {column}", metrics.ABOUT_GROUPS, cells))
        return [table for table in tables if len(table.cells)]

    def panels(self) -> dict[str, list[plots.Panel]]:
        """The panels of each of its plots, by the plot's name."""
        panels = {"shots": [plots.by_shots(self._leading(), self.wording.main[0], list(self.learners), self.protocol)]}
        bins: dict[str, dict[str, list[Row]]] = {}
        for each in self.reliability:
            if each["bins"]:
                bins.setdefault(self._column(each["shots"]), {})[each["learner"]] = each["bins"]
        panels["calibration"] = [plots.calibration(each, shots, "Right answers") for shots, each in bins.items()]
        if self.cases:
            panels["volumes"] = [
                plots.volumes(rows, str(organ)) for organ, rows in pd.DataFrame(self.cases).groupby("organ")
            ]
        return {name: some for name, some in panels.items() if some}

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

    def _column(self, shots: int | str) -> str:
        return f"{shots}-shot"

    def _leading(self) -> pd.DataFrame:
        """Each method's rows of the first metric."""
        frame = self.to_frame()
        return frame[(frame.metric == self.wording.main[0]) & (frame.of == "")]

    def _by_output(self, frame: pd.DataFrame) -> Iterator[Table]:
        """The tables by class, finding or organ, from the learners' figures."""
        wording = self.wording
        rows = frame[frame.metric.isin(wording.by_class) & (frame[wording.output] != "")]
        yield Table(f"By {wording.output}", wording.by_class_meaning, self._grid(rows, wording.output))

    def _grid(self, figures: pd.DataFrame, rows: str | None = None, columns: str = "metric") -> pd.DataFrame:
        """Figures as text, in a row for each method and each value of `rows`."""
        texts = figures.assign(text=[self._text(row) for row in figures.itertuples()])
        index = [*self.keys, rows] if rows else self.keys
        return (
            texts.pivot_table("text", index, columns, aggfunc="first", sort=False).fillna("").rename_axis(columns=None)
        )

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

    def _json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False, default=int)

    def _latex(self) -> str:
        wording, first, frame = self.wording, next(iter(self.learners)), self.to_frame()
        gains = frame[frame.metric == GAIN]
        # A gain is listed once, under the later of two learners.
        over = gains[gains.of == first]
        turned = over.assign(of=over.learner, value=-over.value, low=-over.high, high=-over.low)
        gains = pd.concat([gains[gains.learner == first], turned])
        gains = gains.assign(learner=gains.of, heading=f"Gain of {first}", column=gains.shots.map(self._column))
        figures, metric = self._leading(), wording.main[0]
        figures = figures.assign(
            heading=metric[0].upper() + metric[1:],
            column=figures.shots.map(self._column),
            untrained=figures.learner.isin(untrained(self.learners)),
        )
        cells = latex.with_best(latex.with_intervals(figures, wording.digits), wording.best)
        paired = "Gains are paired: all methods answered the same cases."
        caption = " ".join([self.headline, f"{wording.units}.", latex.INTERVALS, paired, *self.notes])
        return latex.table([cells, latex.with_intervals(gains, "+" + wording.digits)], caption)


class ValidationReport(Report):
    """The report on predictors, or on folds, whose figures are of a whole cohort and not of episodes."""

    keys: ClassVar = ["learner"]
    _gains: ClassVar = [GAIN, metrics.AUROC_GAIN]

    def panels(self) -> dict[str, list[plots.Panel]]:
        by_output: dict[str, dict[str, Row]] = {}
        for each in self.curves:
            by_output.setdefault(each["of"], {})[each["learner"]] = each
        if not by_output:
            return super().panels()
        return {"curves": [panel for output, methods in by_output.items() for panel in plots.curves(methods, output)]}

    def _column(self, shots: int | str) -> str:
        return ""

    def _by_output(self, frame: pd.DataFrame) -> Iterator[Table]:
        output = self.wording.output
        if not frame.metric.isin(metrics.COUNTS).any():
            yield from super()._by_output(frame)
        frame = frame[(frame[output] != "") | ~frame.metric.isin(self.wording.main)]  # Those are in the first table.
        for heading, (names, explanation) in metrics.VALIDATION_TABLES.items():
            cells = self._grid(frame[frame.metric.isin(names)].replace({output: {"": "(all)"}}), output)
            yield Table(heading.format(output), explanation, cells)


def untrained(learners: dict[str, list[Row]]) -> list[str]:
    """The names of the learners of which any seed has its starting weights."""
    return [name for name, seeds in learners.items() if any(each.get("untrained") for each in seeds)]
