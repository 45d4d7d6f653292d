"""Training and testing every learner of a suite on every data set."""

import json
import shutil
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from metamed.core import distributed
from metamed.core.output import PathLike
from metamed.evaluation.evaluate import evaluate
from metamed.evaluation.guards import measurable
from metamed.evaluation.naming import by_name
from metamed.evaluation.report import latex
from metamed.evaluation.report.metrics import ACCURACY, Row
from metamed.evaluation.suite.entrants import Entrant, validation_classes
from metamed.evaluation.suite.reuse import certain_key
from metamed.evaluation.suite.tables import KEYS, LEFT_OUT, WITHIN, accuracies, tabled
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError, listed
from tasksets.samplers.classes import ClassEpisodes


@distributed.together()
def run_suite(
    data: Mapping[str, tuple[Cohort, Cohort]],
    learners: Sequence[Any] | Mapping[str, Any],
    folder: PathLike,
    *,
    protocols: Sequence[str] | None = None,
    ways: int | None = None,
    shots: Sequence[int] = (1, 5),
    count: int = 200,
    seeds: int = 1,
    training: Mapping[str, Any] | None = None,
    device: str | None = None,
    reuse: bool = True,
) -> pd.DataFrame:
    """Train and evaluate every learner on every data set.

    Args:
        data: By name, the classes to train on and those to test on, as `cohort.split(classes=...)` gives them.
        learners: Names, untrained learners, or factories that make one for each seed; or a dict of them by name.
            A value of that may be a dict of the `learner`, its `settings`, its own `training` keywords, and a `search`
            such as `{"lr": [1e-3, 1e-2]}`, whose values are compared on validation classes.
        folder: For `table.csv` and `table.tex`. Its `results` get the plots and each report, and `runs` the training.
        protocols: "within" trains on a set's own training classes, and "left out" on those of all the other sets.
            Both test on the same episodes. By default both, if there are two sets.
        ways, shots, count, training, device: As in `evaluate`.
        seeds: How many times to train each learner.
        reuse: Keep the folder's results that cannot have changed, so that a stopped suite goes on. Those are of
            built-in learners, given by name, with the same data and settings. All others are always computed again.

    Returns:
        Balanced accuracy in percent, with a row for each protocol, shots and method, a column for each data set, and
        the `mean rank` over the data sets, where 1 is best.
    """
    if not isinstance(learners, Mapping):
        names = [name for each in learners for name in by_name(each, seed=0)]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Several learners are called {listed(repeated)}. Give a dict with a name for each.")
        learners = dict(zip(names, learners, strict=True))
    if not learners or seeds < 1:
        raise InputError("A suite needs learners, and 1 or more seeds.")
    entrants = [Entrant.of(str(name), each, training or {}) for name, each in learners.items()]
    asked: dict[str, Any] = {"ways": ways, "shots": sorted(set(shots)), "count": count}
    splits = _splits(data, protocols, asked)
    for entrant in entrants:  # Whatever is wrong is refused before any training.
        for choice in entrant.choices():
            entrant.methods(choice, device)
        for common, _ in splits.values() if entrant.search else ():
            validation_classes(common, max(shots))
    folder = Path(folder)
    for file, start in [(folder / "table.csv", ",".join(KEYS)), (folder / "table.tex", latex.MARK)]:
        if file.is_file() and not file.read_bytes().startswith(start.encode()):
            raise InputError(f'"{file}" is no table of a suite, and would be lost. Choose another folder.')
    try:
        (results := folder / "results").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f'"{folder}" cannot be written: {error.strerror}. Choose another folder.') from error
    figures = []
    for (split, (common, tested)), entrant in product(splits.items(), entrants):
        options: dict[str, Any] = asked | {"baselines": entrant is entrants[0], "calibration": False}
        job = [*split, entrant.name, options, seeds]
        key = certain_key(entrant, device, (common, tested), job) if reuse else None
        file = results / f"{key or digest_of(str(job))}.json"
        # Only the first process looks, since the others may not see the folder.
        earlier = json.loads(file.read_bytes()) if key and distributed.leads() and file.exists() else {}
        if not (found := distributed.from_first(earlier)):
            runs = folder / "runs" / file.stem
            if not key and distributed.leads():  # Nor is a stopped training resumed, under code that may be another.
                shutil.rmtree(runs, ignore_errors=True)
            choice, search = _searched(entrant, common, asked, device) if entrant.search else ({}, {})
            trained = entrant.methods(choice, device, seeds).trained_on(common, seed=0, runs=runs)
            report = evaluate(tested, trained.learners, **options)
            report.settings.update(protocol=split[0], data=split[1], **search)
            if distributed.leads():
                report.save(file)
            found = report.to_dict()
        figures.append(accuracies(found, *split))
    return tabled(pd.concat(figures, ignore_index=True), [each.name for each in entrants], folder)


def _searched(entrant: Entrant, common: Cohort, asked: dict[str, Any], device: str | None) -> tuple[Row, Row]:
    """The entrant's choice that does best on held-out training classes, and a record of the search."""
    held_out = validation_classes(common, max(asked["shots"]))
    (rest, held), choices, scores = common.split(classes=held_out), entrant.choices(), []
    for choice in choices:
        trained = entrant.methods(choice, device).trained_on(rest, seed=0)
        report = evaluate(
            held, trained.learners, shots=asked["shots"], count=asked["count"], baselines=False, calibration=False
        )
        scores.append(report.to_frame(episodes=True)[ACCURACY].mean())
    best = choices[np.argmax(scores)]
    tried = [{"options": str(choice), ACCURACY: score} for choice, score in zip(choices, scores, strict=True)]
    return best, {"validation classes": held_out, "search": tried, "chosen": str(best)}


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
    for protocol, (name, (common, tested)) in product(protocols or possible, data.items()):
        if protocol == LEFT_OUT:
            # Combining marks the ids with their set's name, since two sets may both count their patients from 1.
            common = Cohort.combine({other: split[0] for other, split in data.items() if other != name})
            tested = Cohort.combine({name: tested})
        splits[protocol, name] = common, tested
    return splits
