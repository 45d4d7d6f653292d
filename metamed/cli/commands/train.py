from pathlib import Path
from typing import Annotated

from typer import Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Data,
    Device,
    EncoderName,
    Novel,
    Plugins,
    Reading,
    Seed,
    Steps,
    Trainable,
    Weights,
    Window,
)


@app.command()
@options.reads_data
def train(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The learner's file. Its log and checkpoints go in a .run folder beside it.")],
    novel: Novel = None,
    held_out: options.HeldOut = None,
    learner: Annotated[
        str | None, Option(help="A method's name, or a learner's file. Default: ridge, or for terms differential.")
    ] = None,
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    tune: Annotated[
        str | None, Option(help="Tune the pretrained network first: all, lora or blocks. It takes up to half an hour.")
    ] = None,
    auxiliary: Annotated[str | None, Option(help="Columns of further labels to learn, such as age,sex.")] = None,
    window: Window = None,
    ways: Annotated[int | None, Option(help="Classes an episode.")] = None,
    shots: Annotated[int | None, Option(help="Examples a class.")] = None,
    augment: Annotated[str | None, Option(help="dermoscopy, microscopy, fundus, radiograph or drawing.")] = None,
    steps: Steps = None,
    batch: Annotated[int | None, Option(help="Episodes a step, over all processes.")] = None,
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
    from metamed.cli.commands.repeat import note_command
    from metamed.cli.outputs import check_output
    from metamed.core import distributed
    from metamed.storage.provenance import folder_beside
    from metamed.training.outcome import kept_step, tuning_advice
    from metamed.training.run import reopened

    with distributed.command():
        if distributed.leads():
            check_output(out, data, weights, learner, encoder)
        arguments.run_plugins(plugins)
        start, cohort = arguments.learner(learner, device) if learner else None, arguments.read(data, reading)
        common, _ = arguments.split(cohort, data, novel, held_out) or (cohort, None)
        run, settings = folder_beside(out), arguments.encoder_options(encoder, weights, trainable, window)
        settings |= {
            "episodes": {"ways": ways, "shots": shots, "augment": augment},
            "auxiliary": auxiliary and [each.strip() for each in auxiliary.split(",")],
            "tune": tune not in (None, "pooling") and tune,
            "steps": steps,
            "batch": batch,
            "lr": lr,
            "fewest_patients": fewest_patients,
        }
        trained = mm.train(common, start, validate=validate, run=run, seed=seed, device=device, **settings)
        if distributed.leads():
            with reopened(run):
                trained.save(out)
            record = trained.record.metadata.training
            note_command(run, record)
            print(kept_step(record), f"Saved {out}; the log is in {run}.", *filter(None, [tuning_advice(record)]))
