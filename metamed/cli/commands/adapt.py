from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Device,
    EncoderName,
    Plugins,
    Reading,
    Seed,
    Weights,
    Window,
)
from tasksets.common.errors import InputError

_OF_DESCRIPTIONS = ("label", "terms", "ontology", "features", "encoding")


@app.command()
@options.reads_data
def adapt(
    support: Annotated[
        str | None, Argument(help="The labelled examples: a sheet, or a folder of class folders.")
    ] = None,
    *,
    out: Annotated[Path, Option(help="The predictor's file.")],
    learner: Annotated[
        str | None, Option(help="A learner's file, or a method's name. Default: ridge, or for terms differential.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(help="Unlabelled inputs from the same place: a folder or a sheet.")
    ] = None,
    pool_method: Annotated[str | None, Option(help="How new classes use the unlabelled inputs.")] = None,
    descriptions: Annotated[
        str | None, Option(help="A sheet with a typical case of each class, or HPO's phenotype.hpoa.")
    ] = None,
    keep_known: Annotated[bool | None, Option(help="Whether to answer with the training classes too.")] = None,
    rename: Annotated[list[str] | None, Option(help="YOURS=TRAINING'S, for a class with another name.")] = None,
    new_class: Annotated[list[str] | None, Option(help="A label that only looks like a misspelling.")] = None,
    prevalence: Annotated[list[str] | None, Option(help="CLASS=SHARE, repeated; or estimate.")] = None,
    organ: Annotated[
        list[str] | None, Option(metavar="VALUE=NAME", help="For masks, a value's name, such as 1=kidney. Repeated.")
    ] = None,
    updatable: Annotated[
        bool, Option(help="Keep the examples' features in the companion file, so that more can be added.")
    ] = True,
    purpose: Annotated[str | None, Option(help="What it is for, in a sentence. inspect and the page show it.")] = None,
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Make a predictor from a few labelled examples."""
    from metamed.cli import arguments, predictions
    from metamed.cli.outputs import check_output, check_same_task

    check_output(out, support, learner, unlabelled, descriptions, weights, replaces="predictor")
    arguments.run_plugins(plugins)
    start, described = arguments.learner(learner, device) if learner else None, None
    if descriptions:
        described = arguments.read(descriptions, {name: reading[name] for name in _OF_DESCRIPTIONS if name in reading})
    if support is None and described is None:
        raise InputError("Name the labelled examples, or give --descriptions.")
    examples = described.take([]) if described and not support else arguments.read(str(support), reading)
    settings = arguments.encoder_options(encoder, weights, False, window)
    settings |= {"keep_known": keep_known, "rename": options.pairs("--rename", rename), "seed": seed, "device": device}
    settings |= {"descriptions": described, "pool_method": pool_method, "new_classes": new_class}
    if unlabelled:
        settings["unlabelled"] = predictions.read_like(examples, start or "", unlabelled, reading)
    settings["prevalence"] = (
        "estimate" if prevalence == ["estimate"] else options.pairs("--prevalence", prevalence, float)
    )
    if organ:
        settings["organs"] = options.pairs("--organ", organ)
    predictor = mm.adapt(examples, start, **settings)
    check_same_task(out, predictor, examples)
    summary = predictions.summary(predictor, examples)
    predictor.save(out, updatable, purpose=purpose)
    print(summary, f"Saved {out}.", sep="\n")
