"""A suite's results as a table, as LaTeX and as plots."""

from pathlib import Path
from typing import Any

import pandas as pd

from metamed.core import distributed
from metamed.core.output import write_csv, write_file
from metamed.evaluation import baselines
from metamed.evaluation.report import latex, plots
from metamed.evaluation.report.metrics import ACCURACY
from metamed.evaluation.report.report import untrained

WITHIN, LEFT_OUT = "within", "left out"
_TRAINED = {WITHIN: "within each set", LEFT_OUT: "on the other sets"}
KEYS = ["protocol", "shots", "learner"]
_DEVIATIONS = "After each is its standard deviation over seeds, where there are several."


def accuracies(report: dict[str, Any], protocol: str, dataset: str) -> pd.DataFrame:
    """The balanced accuracies in a report's JSON, each with its standard `deviation` over the seeds."""
    figures = pd.DataFrame(report["figures"])
    # Only some data sets have sites, and every method must be ranked in every set.
    figures = figures[(figures.metric == ACCURACY) & (figures.learner != baselines.SITE)]
    by_seed = pd.DataFrame(report["episodes"]).groupby(["learner", "shots", "seed"])[ACCURACY].mean()
    figures = figures.join(by_seed.groupby(["learner", "shots"]).std().rename("deviation"), on=["learner", "shots"])
    return figures.assign(
        protocol=protocol,
        data=dataset,
        heading=f"{dataset} ({report['protocol'].removesuffix(' episodes')})",
        column=figures.shots.astype("str") + "-shot",
        untrained=figures.learner.isin(untrained(report["learners"])),
    )


def tabled(figures: pd.DataFrame, learners: list[str], folder: Path) -> pd.DataFrame:
    """The table of all the `accuracies`, which is also written to the folder in its several forms."""
    plain = figures.learner.str.startswith(baselines.LOGISTIC) & (figures.learner != baselines.ON_LEARNED)
    got = " or ".join(figures.learner[plain].str.removeprefix(baselines.LOGISTIC).unique())
    figures = figures.assign(learner=figures.learner.mask(plain, baselines.LOGISTIC + got))
    figures = figures.sort_values("learner", key=lambda names: ~names.isin(learners), kind="stable")
    table = figures.pivot_table("value", KEYS, "data", sort=False)
    # Rounding lets equal accuracies tie, whatever order they were summed in.
    ranks = table.round(9).groupby(KEYS[:2]).rank(ascending=False).mean(axis=1)
    table = table.assign(**{"mean rank": ranks}).rename_axis(columns=None).sort_values([*KEYS[:2], "mean rank"])
    if not distributed.leads():
        return table
    write_csv(table.reset_index(allow_duplicates=True), folder / "table.csv")
    about = f"The nearest mean got {got}. The learner's vectors are those of {learners[0]}."
    cells = latex.with_intervals(figures, ".1f")
    deviations = cells.deviation.map(r"$\pm${:.1f}".format, na_action="ignore")
    panels = [
        plots.by_shots(rows, ACCURACY, learners, ", ".join(map(str, title)))
        for title, rows in figures.groupby(["heading", "protocol"], sort=False)
    ]
    files = {f"results/accuracy{suffix}": plots.drawn(panels, suffix) for suffix in plots.FORMATS}
    files["table.tex"] = _latex(cells, ranks, f"{latex.INTERVALS} {about}")
    files["results/seeds.tex"] = _latex(cells.assign(error=deviations), ranks, f"{_DEVIATIONS} {about}")
    for name, content in files.items():
        write_file(folder / name, content)
    return table


def _latex(cells: pd.DataFrame, ranks: pd.Series, explanation: str) -> bytes:
    """A LaTeX table for each protocol."""
    tables = []
    for protocol, rows in cells.groupby("protocol", sort=False):
        ranked = ranks[protocol].map("{:.2f}".format).rename("text").reset_index()
        ranked = ranked.assign(heading="Mean rank", column=ranked.shots.astype("str") + "-shot")
        caption = f"Balanced accuracy in percent, with training {_TRAINED[protocol]}. {explanation}"
        tables.append(latex.table([latex.with_best(rows, "max"), latex.with_best(ranked, "min")], caption))
    return "\n".join(tables).encode()
