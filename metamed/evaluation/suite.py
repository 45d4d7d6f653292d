"""Several learners on several data sets, in one table."""

import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from metamed.core import distributed
from metamed.core.output import PathLike, replacing, write_csv
from metamed.evaluation import baselines, methods
from metamed.evaluation.evaluate import evaluate
from metamed.evaluation.guards import measurable
from metamed.evaluation.report import latex
from metamed.evaluation.report.metrics import ACCURACY
from metamed.evaluation.report.report import with_interval
from metamed.learners.base import Learner
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.samplers.classes import ClassEpisodes

WITHIN, LEFT_OUT = "within", "left out"
_KEYS = ["protocol", "shots", "learner"]


@distributed.together()
def run_suite(
    data: Mapping[str, tuple[Cohort, Cohort]],
    learners: Sequence[Learner | str] | Mapping[str, Learner | str],
    folder: PathLike,
    *,
    protocols: Sequence[str] | None = None,
    ways: int | None = None,
    shots: Sequence[int] = (1, 5),
    count: int = 200,
    seeds: int = 1,
    training: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Train and evaluate every learner on every data set. The same call goes on from where it was stopped.

    Args:
        data: By name, the classes to train on and those to test on, as `cohort.split(classes=...)` gives them.
        learners: Names or untrained learners; or a dict of them by name.
        folder: For `table.csv` and `table.tex`, each result's report, and the training runs.
        protocols: "within" trains on a set's own training classes, and "left out" on those of all the other sets.
            Both test on the same episodes. By default both, if there are two sets.
        ways, shots, count, training, device: As in `evaluate`.
        seeds: How many times to train each learner.

    Returns:
        Balanced accuracy in percent, with a row for each protocol, shots and method, a column for each data set, and
        the `mean rank` over the data sets, where 1 is best.
    """
    compared = methods.Methods.of(learners, training, device, seed=0)
    if compared.estimators or any(each.trained for _, each in compared.each) or seeds < 1:
        raise InputError("A suite trains each learner itself. Give names or untrained learners, and 1 or more seeds.")
    named = methods.by_name(learners)
    if repeated := [name for name, each in named.items() if len(each) > 1]:
        raise InputError(f"Several learners are called {listed(repeated)}. Give a dict with a name for each.")
    asked: dict[str, Any] = {"ways": ways, "shots": sorted(set(shots)), "count": count}
    splits = _splits(data, protocols, asked)
    for file, start in [(Path(folder) / "table.csv", ",".join(_KEYS)), (Path(folder) / "table.tex", latex.MARK)]:
        if file.is_file() and not file.read_bytes().startswith(start.encode()):
            raise InputError(f'"{file}" is no table of a suite, and would be lost. Choose another folder.')
    try:
        (results := Path(folder) / "results").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f'"{folder}" cannot be written: {error.strerror}. Choose another folder.') from error
    jobs = []
    for ((protocol, dataset), cohorts), name in product(splits.items(), named):
        options = asked | {"baselines": name == next(iter(named))}
        key = _key(compared.learners[name][0], cohorts, [protocol, dataset, name, options, seeds, compared.training])
        jobs.append((protocol, dataset, name, options, file := results / f"{key}.json", file.exists()))
    rows = []
    for protocol, dataset, name, options, file, done in jobs:
        if done:
            figures = json.loads(file.read_text("utf-8"))["figures"]
        else:
            common, tested = splits[protocol, dataset]
            fresh = methods.Methods.of({name: named[name] * seeds}, training, device, seed=0)
            trained = fresh.trained_on(common, seed=0, runs=Path(folder) / "runs" / file.stem)
            figures = (report := evaluate(tested, trained.learners, calibration=False, **options)).figures
            if distributed.leads():
                report.save(file)
        rows += [row | {"protocol": protocol, "data": dataset} for row in figures]
    return _tabled(pd.DataFrame(rows), Path(folder))


def _splits(
    data: Mapping[str, tuple[Cohort, Cohort]], protocols: Sequence[str] | None, asked: dict[str, Any]
) -> dict[tuple[str, str], tuple[Cohort, Cohort]]:
    """What to train and to test on, by protocol and data set. What does not fit is refused before any training."""
    possible = [WITHIN, LEFT_OUT][: len(data)]
    if not data or not asked["shots"] or set(protocols or ()) - set(possible):
        raise InputError(
            f'A suite needs shots and data sets. Its protocols are "{WITHIN}", and with 2 sets "{LEFT_OUT}".'
        )
    for name, (_, tested) in data.items():
        try:
            ClassEpisodes(measurable(tested), ways=asked["ways"], shots=asked["shots"][-1], count=asked["count"])
        except InputError as error:
            raise InputError(f'In the data set "{name}": {error}') from error
    splits = {}
    for protocol, (name, split) in product(protocols or possible, data.items()):
        if protocol == LEFT_OUT:
            # Combining marks the ids with their set's name, since two sets may both count their patients from 1.
            others = {other: common for other, (common, _) in data.items() if other != name}
            splits[protocol, name] = Cohort.combine(others), Cohort.combine({name: split[1]})
        else:
            splits[protocol, name] = split
    return splits


def _key(learner: Learner, cohorts: Sequence[Cohort], settings: list[Any]) -> str:
    """A digest of all that a result depends on, so that one from other data, settings or code is not reused."""
    parts = [version("metamed"), settings, methods.described(learner)]
    with suppress(OSError, TypeError):  # A class that was typed at a prompt has no source.
        parts.append(inspect.getsource(type(learner)))
    for cohort in cohorts:
        parts += [cohort.source.keys(cohort.rows), cohort.table[["label", "patient", "site", "group"]].to_csv()]
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]


def _tabled(figures: pd.DataFrame, folder: Path) -> pd.DataFrame:
    # Only some data sets have sites, and every method must be ranked in every set.
    figures = figures[(figures.metric == ACCURACY) & (figures.learner != baselines.SITE)]
    figures = figures.assign(text=[with_interval(row, ".1f") for row in figures.itertuples()])
    table, texts = (figures.pivot_table(each, _KEYS, "data", aggfunc="first", sort=False) for each in ("value", "text"))
    # Rounding lets equal accuracies tie, whatever order they were summed in.
    ranks = table.round(9).groupby(_KEYS[:2]).rank(ascending=False).mean(axis=1)
    table = table.assign(**{"mean rank": ranks}).rename_axis(columns=None).sort_values([*_KEYS[:2], "mean rank"])
    if distributed.leads():
        write_csv(table.reset_index(allow_duplicates=True), folder / "table.csv")
        lines = [[*map(str, key), *texts.loc[key], f"{ranks[key]:.2f}"] for key in table.index]
        caption = "Balanced accuracy in percent, with 95% intervals over patients and seeds."
        with replacing(folder / "table.tex") as scratch:
            header = ["Protocol", "Shots", "Method", *texts.columns, "Mean rank"]
            scratch.write_text(latex.table(header, lines, caption, names=len(_KEYS)), "utf-8")
    return table
