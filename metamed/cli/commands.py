"""The commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import metamed as mm
from metamed.cli import options
from metamed.cli.options import (
    Data,
    Device,
    EncoderName,
    Novel,
    Plugins,
    Seed,
    Shares,
    Steps,
    Trainable,
    Weights,
    Window,
)
from tasksets.errors import InputError, counted

app = Typer(
    help="Few-shot meta-learning for medicine. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Reading = dict[str, Any]


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("metamed-demo"),
    steps: Annotated[int, Option(help="Training steps.")] = 500,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """The whole job on built-in synthetic pictures. It downloads nothing."""
    from metamed.cli.demo import run_demo

    run_demo(out, steps, seed, device)


@app.command()
@options.reads_data
def inspect(
    source: Annotated[str | None, Argument(help="Data or a model file. With neither, lists the catalog.")] = None,
    *,
    reading: Reading,
) -> None:
    """What was read and what could make a result false, or what a model file holds."""
    if source is None:
        from tasksets.catalog import listing

        print(listing())
    elif source.endswith(".safetensors") or _starts_as_model_file(Path(source)):
        from metamed.loading import describe_file

        print(describe_file(source))
    else:
        from tasksets.audit import describe

        print(describe(mm.Cohort.read(source, **reading)))


def _starts_as_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')


@app.command()
@options.reads_data
def train(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The learner's file. Its log and checkpoints go in a .run folder beside it.")],
    novel: Novel = None,
    learner: Annotated[str, Option(help="A method's name, or a learner's file to train further.")] = "ridge",
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    window: Window = None,
    ways: Annotated[int | None, Option(help="Classes an episode.")] = None,
    shots: Annotated[int | None, Option(help="Examples a class.")] = None,
    augment: Annotated[str | None, Option(help="dermoscopy, microscopy, fundus, radiograph or drawing.")] = None,
    steps: Steps = None,
    batch: Annotated[int | None, Option(help="Episodes a step.")] = None,
    fewest_patients: Annotated[int, Option(min=1, help="What a class needs for the learner to know it.")] = 2,
    lr: Annotated[float | None, Option(help="The outer step size.")] = None,
    validate: Annotated[bool, Option(help="Hold out some data, and keep the weights that do best on it.")] = True,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Meta-train on the common classes. After an interruption, the same command resumes."""
    from metamed.cli import arguments
    from metamed.provenance import folder_beside
    from metamed.training.run import ended_mark
    from metamed.training.verb import kept_step

    arguments.check_output(out, data, weights)
    arguments.run_plugins(plugins)
    start, cohort = arguments.learner(learner, device), arguments.read(data, reading)
    common, _ = arguments.split(cohort, data, novel) or (cohort, None)
    settings = arguments.encoder_options(encoder, weights, trainable, window)
    settings |= {
        "episodes": {"ways": ways, "shots": shots, "augment": augment},
        "steps": steps,
        "batch": batch,
        "lr": lr,
        "fewest_patients": fewest_patients,
    }
    trained = mm.train(common, start, validate=validate, run=folder_beside(out), seed=seed, device=device, **settings)
    ended_mark(folder_beside(out)).unlink()  # Should saving fail, the same command resumes at the last step.
    trained.save(out)
    ended_mark(folder_beside(out)).touch()
    print(kept_step(trained.record.facts["training"]), f"Saved {out}; the log is in {folder_beside(out)}.")


@app.command()
@options.reads_data
def evaluate(
    data: Data,
    *,
    novel: Novel = None,
    learner: Annotated[
        list[str] | None,
        Option(help="A learner's or predictor's file, or a method to train on the other classes. May be repeated."),
    ] = None,
    ways: Annotated[int | None, Option(help="Classes an episode.")] = None,
    shots: Annotated[str | None, Option(help="Examples a class, such as 1,5,10.")] = None,
    count: Annotated[int, Option(help="Episodes for each number of shots.")] = 200,
    report: Annotated[list[Path] | None, Option(help="An .html, .json or .csv file to write. May be repeated.")] = None,
    by: Annotated[list[str] | None, Option(help="A column to break the accuracy down by, such as sex.")] = None,
    new_site: Annotated[bool, Option("--new-site", help="Leave out each site in turn, and adapt to it.")] = False,
    keep_known: Annotated[bool, Option("--keep-known", help="Add the novel classes to the common ones.")] = False,
    threshold: Annotated[
        list[str] | None, Option(help="For a predictor: CLASS=PROBABILITY from which it is positive.")
    ] = None,
    prevalence: Shares = None,
    seeds: Annotated[int, Option(min=1, help="How many times to train each named method.")] = 1,
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    window: Window = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Compare learners and plain baselines on the same episodes, or validate a predictor."""
    from metamed.cli import arguments
    from metamed.evaluation.report import check_report_path

    for file in report or []:
        check_report_path(file)
        arguments.check_output(file, data)
    arguments.run_plugins(plugins)
    words = learner or ["ridge"]
    stems = [Path(word).stem for word in words]
    models = {
        stem if stems.count(stem) == 1 else word: arguments.model(word, device)
        for stem, word in zip(stems, words, strict=True)
    }
    cohort = arguments.read(data, reading)
    if new_site and novel:
        raise InputError("--new-site keeps the classes and changes the site. Leave out --novel.")
    whole = new_site or (keep_known and not any(isinstance(each, str) for each in models.values()))
    common, tested = (None if whole else arguments.split(cohort, data, novel)) or (None, cohort)
    learners: Any = {name: [each] * seeds if isinstance(each, str) else each for name, each in models.items()}
    if any(isinstance(each, mm.Predictor) for each in models.values()):
        if len(models) > 1:
            raise InputError("A predictor is evaluated by itself. Give --learner once.")
        (learners,) = models.values()
    found = mm.evaluate(
        tested,
        learners,
        train_on=common,
        training=arguments.encoder_options(encoder, weights, trainable, window) | {"steps": steps},
        ways=ways,
        shots=options.whole_numbers("--shots", shots),
        count=count,
        seed=seed,
        by=by or (),
        new_site=new_site,
        keep_known=keep_known,
        threshold=options.pairs("--threshold", threshold, float),
        prevalence=options.pairs("--prevalence", prevalence, float),
        device=device,
    )
    print(found)
    for file in report or []:
        found.save(file)


@app.command()
@options.reads_data
def adapt(
    support: Annotated[str, Argument(help="The labelled examples: a sheet, or a folder of class folders.")],
    *,
    out: Annotated[Path, Option(help="The predictor's file.")],
    learner: Annotated[str, Option(help="A learner's file, or a method's name for an untrained one.")] = "ridge",
    unlabelled: Annotated[
        str | None, Option(help="Unlabelled inputs from the same place: a folder or a sheet.")
    ] = None,
    keep_known: Annotated[bool | None, Option(help="Whether to answer with the training classes too.")] = None,
    rename: Annotated[list[str] | None, Option(help="YOURS=TRAINING'S, for a class with another name.")] = None,
    prevalence: Annotated[list[str] | None, Option(help="CLASS=SHARE, repeated; or estimate.")] = None,
    updatable: Annotated[
        bool, Option(help="Keep the examples' features in the file, so that more can be added.")
    ] = True,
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
    from metamed.provenance import folder_beside

    arguments.check_output(out, support, learner, unlabelled, weights)
    arguments.run_plugins(plugins)
    start, examples = arguments.learner(learner, device), arguments.read(support, reading)
    settings = arguments.encoder_options(encoder, weights, False, window)
    settings |= {"keep_known": keep_known, "rename": options.pairs("--rename", rename), "seed": seed, "device": device}
    if unlabelled:
        # Only a predictor knows which columns to read, and in which types.
        reader = mm.adapt(examples, start, **settings)
        settings["unlabelled"] = reader.read(unlabelled, **predictions.for_inputs(reading))
    settings["prevalence"] = (
        "estimate" if prevalence == ["estimate"] else options.pairs("--prevalence", prevalence, float)
    )
    predictor = mm.adapt(examples, start, **settings)
    summary = predictions.summary(predictor, examples.labelled())
    predictor.save(out, updatable, run=folder_beside(out))
    print(summary, f"Saved {out}.", sep="\n")


@app.command()
@options.reads_data
def predict(
    file: Annotated[Path, Argument(help="A predictor's file.")],
    inputs: Annotated[list[str], Argument(help="Files, folders, a PACS export or a sheet.")],
    *,
    out: Annotated[Path | None, Option(help="The CSV file to write. Default: print.")] = None,
    top: Annotated[int | None, Option(min=1, help="Add a ranked differential of this length.")] = None,
    coverage: Annotated[float, Option(help="Of the classes listed as possible.")] = 0.9,
    support: Annotated[str | None, Option(help="The labelled examples, to name the nearest ones.")] = None,
    seed: Annotated[int, Option(min=0, help="For a plugin's learner that draws random numbers. Ours draw none.")] = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Label new inputs: a row for each, with a `prediction` column."""
    from metamed.cli import arguments, predictions
    from metamed.modules import seeded
    from metamed.output import csv_text, write_csv

    if out:
        arguments.check_output(out, file, support, *inputs)
    arguments.run_plugins(plugins)
    if not isinstance(predictor := mm.load(file, device=device), mm.Predictor):
        raise InputError(f"{file} is a learner, which has no task yet. Make a predictor from it with metamed adapt.")
    cohort = predictor.read(inputs, **predictions.for_inputs(reading))
    arguments.tell(*cohort.reading.notes)
    examples = arguments.read(support, reading) if support else None
    with seeded(seed):
        table = predictions.table(predictor, cohort, coverage, top, examples)
    if out:
        write_csv(table, out)
    else:
        print(csv_text(table), end="")
    arguments.tell(f"{counted(len(table), 'prediction')}. {predictions.assumption(predictor)}")
    if flagged := int(table.unusual.sum()):
        arguments.tell(
            f"Unlike anything in the examples or in training, so not to be trusted: {counted(flagged, 'input')}."
        )
