"""The commands that measure learners and predictors."""

import tomllib
from inspect import signature
from pathlib import Path
from typing import Any

from typer import Argument, Option

import metamed as mm
from metamed.cli.app import command, data_command, run_plugins
from metamed.cli.arguments import encoder_options, load_model, read, split
from metamed.cli.options import (
    Data,
    Device,
    EncoderName,
    HeldOut,
    Novel,
    Plugins,
    Reading,
    Seed,
    Shares,
    Steps,
    Threshold,
    Trainable,
    Ways,
    Weights,
    Window,
    pairs,
)
from tasksets.common.errors import InputError, unknown

_MOST_BYTES = 1_000_000  # Of a suite's plan.
_SETTINGS: dict[str, Any] = {"data": dict, "learners": list | dict, "protocols": list, "shots": list, "training": dict}
_SETTINGS |= dict.fromkeys(("ways", "count", "seeds"), int)


@data_command
def evaluate(
    data: Data,
    *,
    novel: Novel = None,
    held_out: HeldOut = None,
    learner: list[str] = Option(
        [], help="A learner's or predictor's file, or a method to train on the other classes. Repeat it to compare."
    ),
    ways: Ways = None,
    shots: str | None = Option(None, help="Examples a class, such as 1,5,10."),
    count: int | None = Option(None, help="Episodes for each number of shots. Default: 200, for masks 20."),
    folds: int | None = Option(None, help="Cross-validate by patient in so many folds, with no episodes."),
    report: list[Path] = Option([], help="An .html, .json, .csv, .tex, .png, .svg or .pdf file. May be repeated."),
    by: list[str] = Option([], help="A column to break the results down by, such as sex or age."),
    new_site: bool = Option(False, "--new-site", help="Leave out each site in turn, and adapt to it."),
    keep_known: bool = Option(False, "--keep-known", help="Add the novel classes to the common ones."),
    threshold: Threshold = None,
    overlays: int = Option(0, min=0, help="For masks, how many patients' pictures the page shows."),
    prevalence: Shares = None,
    seeds: int = Option(1, min=1, help="How many times to train each named method."),
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    window: Window = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Compare learners and plain baselines on the same episodes, or validate predictors."""
    from metamed.cli.outputs import check_output
    from metamed.core import distributed
    from metamed.evaluation.report.plots import is_plot
    from metamed.evaluation.report.report import check_report_path
    from metamed.learners.choice import usual_learner

    with distributed.command():
        for file in report:
            check_report_path(file)
            if not is_plot(file):
                check_output(file, replaces="a report")
        if new_site and (novel or held_out):
            raise InputError("--new-site keeps the classes and changes the site. Leave out --novel and --held-out.")
        try:
            numbers = None if shots is None else [int(part) for part in shots.split(",")]
        except ValueError as error:
            raise InputError(f'--shots takes whole numbers, such as 1,5,10, and "{shots}" is not.') from error
        cohort = read(data, reading)
        words = learner or [usual_learner(cohort)]
        stems, models = [Path(word).stem for word in words], {}
        has_names = trains = any(word in mm.LEARNERS for word in words)
        for stem, word in zip(stems, words, strict=True):
            model = load_model(word, device)
            trains |= isinstance(model, mm.Learner) and not model.trained
            models[stem if stems.count(stem) == 1 else word] = [model] * seeds if isinstance(model, str) else model
        if seeds > 1 and not has_names:
            raise InputError("--seeds is for methods that are given by name, and these are files. Leave it out.")
        whole = new_site or (keep_known and not held_out and not has_names)
        common, tested = (not whole and split(cohort, data, novel, held_out)) or (None, cohort)
        found = mm.evaluate(
            tested,
            models,
            train_on=common if trains else None,
            training=encoder_options(encoder, weights, window, trainable) | {"steps": steps},
            ways=ways,
            shots=numbers,
            count=count,
            folds=folds,
            seed=seed,
            by=by,
            overlays=overlays,
            new_site=new_site,
            keep_known=keep_known,
            device=device if trains else None,  # Files were opened on it.
            **pairs(float, threshold=threshold, prevalence=prevalence),
        )
        print(found)
        if distributed.leads():
            for file in report:
                found.save(file)


@command
def suite(
    plan: Path = Argument(help="A TOML file that names the learners and the data sets."),
    out: Path = Option(help="The folder for the table and the results. Results that cannot have changed are kept."),
    device: Device = None,
    plugin: Plugins = None,
) -> None:
    """Run learners on several data sets, within each and leaving each out, and write one table with mean ranks."""
    from metamed.core import distributed

    with distributed.command():
        settings = _settings(plan)
        run_plugins(plugin)
        data = {name: _split(name, entry, plan.parent) for name, entry in settings.pop("data", {}).items()}
        learners = settings.pop("learners", ["ridge"])
        # A plugin may change anything, so nothing that was computed with one is certain.
        table = mm.run_suite(data, learners, out, device=device, reuse=not plugin, **settings)
        print(table.round(2).to_string())


def _settings(plan: Path) -> dict[str, Any]:
    """What a suite's plan says, after checking its names and types."""
    from tasksets.common.text import read_text

    try:
        settings = tomllib.loads(read_text(plan, _MOST_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'"{plan}" is not valid TOML: {error}. Mend it.') from error
    for name, value in settings.items():
        if not (kind := _SETTINGS.get(name)):
            raise unknown("setting of a suite", name, _SETTINGS)
        if not isinstance(value, kind):
            example = {dict: f"[{name}]", int: f"{name} = 3"}.get(kind, f"{name} = [...]")
            raise InputError(f'In "{plan}", {name} is of the wrong type. Write it as {example}.')
    return settings


def _split(name: str, entry: Any, folder: Path) -> "tuple[mm.Cohort, mm.Cohort]":
    """The common and the rare part of one of a plan's data sets. Its paths start from the plan's `folder`."""
    if not isinstance(entry, dict) or not isinstance(entry.get("source"), str):
        raise InputError(f'The data set "{name}" has no source. Write source = "..." under [data.{name}].')
    for keyword in set(entry) - (keywords := {"novel", *signature(mm.Cohort.read).parameters}):
        raise unknown("keyword of a data set", keyword, keywords)
    source, novel = entry.pop("source"), entry.pop("novel", None)
    if source not in mm.CATALOG or (folder / source).exists():
        source = str(folder / source)
    entry |= {keyword: folder / str(entry[keyword]) for keyword in ("files", "ontology") if keyword in entry}
    cohort = read(source, entry)
    if parts := cohort.split(classes=novel) if novel else split(cohort, source):
        return parts
    raise InputError(f'The data set "{name}" names no classes to test on. Write novel = [...] under [data.{name}].')
