from pathlib import Path
from typing import Annotated

from typer import Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Data, Device, Novel, Plugins, Reading, Seed, Weights, Window


@app.command()
@options.reads_data
def pretrain(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The encoder's file. Its log and checkpoints go in a .run folder beside it.")],
    novel: Novel = None,
    held_out: options.HeldOut = None,
    objective: Annotated[
        str,
        Option(
            help="simclr, simclr-patient, moco, byol, barlow, vicreg, rotation, jigsaw, restoration; for volumes "
            "simclr-slices or order; captions; or a sum such as a+b."
        ),
    ] = "simclr",
    captions: Annotated[str | None, Option(help="For that objective, the column with each picture's text.")] = None,
    encoder: Annotated[
        str, Option(help="conv4 or resnet12, from scratch; or a timm name or an encoder's file to go on from.")
    ] = "conv4",
    weights: Weights = None,
    size: Annotated[int | None, Option(min=16, help="The side, in pixels, that pictures are resized to.")] = None,
    window: Window = None,
    augment: Annotated[str | None, Option(help="dermoscopy, microscopy, fundus, radiograph or drawing.")] = None,
    steps: Annotated[int, Option(help="Training steps.")] = 1000,
    batch: Annotated[int, Option(help="Pictures a step.")] = 64,
    lr: Annotated[float | None, Option(help="The network's step size.")] = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Train an encoder on pictures without their labels, for --encoder. The same command resumes."""
    from metamed.cli import arguments
    from metamed.cli.outputs import check_output
    from metamed.core import distributed
    from metamed.pretraining.outcome import summary
    from metamed.storage.provenance import folder_beside
    from metamed.training.run import reopened

    with distributed.command():
        if distributed.leads():
            check_output(out, data, weights, encoder)
        arguments.run_plugins(plugins)
        cohort, run = arguments.read(data, reading), folder_beside(out)
        common, _ = arguments.split(cohort, data, novel, held_out) or (cohort, None)
        settings = arguments.encoder_options(encoder, weights, bool(weights), window, size=size)
        settings |= {"augment": augment, "captions": captions, "steps": steps, "batch": batch, "lr": lr}
        taught = mm.pretrain(common, objective, run=run, seed=seed, device=device, **settings)
        if distributed.leads():
            with reopened(run):
                taught.save(out)
            print(summary(taught.record.facts), f"Saved {out}; the log is in {run}.")
