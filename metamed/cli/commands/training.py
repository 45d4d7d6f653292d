"""The commands that train, and that keep a run folder beside their model."""

import json
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from typer import Argument, Option

import metamed as mm
from metamed.cli.app import app, command, data_command
from metamed.cli.arguments import encoder_options, load_learner, read, split
from metamed.cli.options import (
    Augment,
    Data,
    Device,
    EncoderName,
    HeldOut,
    LearnerName,
    Novel,
    Reading,
    Seed,
    Steps,
    Trainable,
    Ways,
    Weights,
    Window,
    split_commas,
)
from metamed.core.output import write_file
from tasksets.common.errors import InputError

_COMMAND = "command.json"  # It holds paths, so it lies in the run folder, which only its owner can read.


@data_command
def train(
    data: Data,
    *,
    out: Path = Option(help="The learner's file. Its log and checkpoints go in a .run folder beside it."),
    novel: Novel = None,
    held_out: HeldOut = None,
    learner: LearnerName = None,
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    tune: str | None = Option(
        None, help="Tune the pretrained network first: all, lora or blocks. It takes up to half an hour."
    ),
    auxiliary: list[str] | None = Option(None, help="Columns of further labels to learn, such as age,sex."),
    window: Window = None,
    ways: Ways = None,
    shots: int | None = Option(None, help="Examples a class."),
    augment: Augment = None,
    steps: Steps = None,
    batch: int | None = Option(None, help="Episodes a step, over all processes."),
    fewest_patients: int = Option(2, min=1, help="What a class needs for the learner to know it."),
    lr: float | None = Option(None, help="The outer step size."),
    validate: bool = Option(True, help="Hold out some data, and keep the weights that do best on it."),
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Meta-train on the common classes. After an interruption, the same command resumes."""
    from metamed.core import distributed
    from metamed.training.outcome import kept_step, tuning_advice
    from metamed.training.run import reopened

    with _run_folder(out) as run:
        start = load_learner(learner, device)
        trained = mm.train(
            _common(data, reading, novel, held_out),
            start,
            episodes={"ways": ways, "shots": shots, "augment": augment},
            auxiliary=split_commas(auxiliary) or None,
            tune=tune not in (None, "pooling") and tune,
            steps=steps,
            batch=batch,
            lr=lr,
            fewest_patients=fewest_patients,
            validate=validate,
            run=run,
            seed=seed,
            device=device,
            **encoder_options(encoder, weights, window, trainable),
        )
        if distributed.leads():
            record = trained.record.metadata.training
            called = json.dumps({"folder": str(Path.cwd()), "words": sys.argv[1:], "record": record})
            with reopened(run):  # The model comes last, so that it never lacks what `repeat` needs.
                write_file(run / _COMMAND, called)
                trained.save(out)
            print(kept_step(record), f"Saved {out}; the log is in {run}.", *filter(None, [tuning_advice(record)]))


@command
def repeat(
    run: Path = Argument(help="The .run folder that `metamed train` wrote."),
    out: Path = Option(help="The new learner's file."),
) -> None:
    """Train again with a run's command, and say whether its data, versions and results are the same."""
    from metamed.storage.provenance import folder_beside

    first, out = _command_of(run), out.absolute()
    if not Path(first["folder"]).is_dir():
        raise InputError(f"The run was started in {first['folder']}, which is gone. Mend that path in {_COMMAND}.")
    sys.argv[1:] = [*first["words"], "--out", str(out)]  # Of two values for an option, the last counts.
    with chdir(first["folder"]):
        app(sys.argv[1:], standalone_mode=False)
    second = _command_of(folder_beside(out))
    for key, what in {"data": "data", "versions": "versions", "stages": "validation results"}.items():
        print(f"The {what}: {'the same' if first['record'][key] == second['record'][key] else 'different'}.")


@data_command
def pretrain(
    data: Data,
    *,
    out: Path = Option(help="The encoder's file. Its log and checkpoints go in a .run folder beside it."),
    novel: Novel = None,
    held_out: HeldOut = None,
    objective: str = Option(
        "simclr",
        help="simclr, simclr-patient, moco, byol, barlow, vicreg, rotation, jigsaw, restoration; for volumes "
        "simclr-slices or order; captions; or a sum such as a+b.",
    ),
    captions: str | None = Option(None, help="For that objective, the column with each picture's text."),
    encoder: str = Option(
        "conv4", help="conv4 or resnet12, from scratch; or a timm name or an encoder's file to go on from."
    ),
    weights: Weights = None,
    size: int | None = Option(None, min=16, help="The side, in pixels, that pictures are resized to."),
    window: Window = None,
    augment: Augment = None,
    steps: int = Option(1000, help="Training steps."),
    batch: int = Option(64, help="Pictures a step."),
    lr: float | None = Option(None, help="The network's step size."),
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Train an encoder on pictures without their labels, for --encoder. The same command resumes."""
    from metamed.core import distributed
    from metamed.pretraining.outcome import summary
    from metamed.training.run import reopened

    with _run_folder(out) as run:
        trained = mm.pretrain(
            _common(data, reading, novel, held_out),
            objective,
            augment=augment,
            captions=captions,
            steps=steps,
            batch=batch,
            lr=lr,
            run=run,
            seed=seed,
            device=device,
            **encoder_options(encoder, weights, window, trainable=bool(weights), size=size),
        )
        if distributed.leads():
            with reopened(run):
                trained.save(out)
            print(summary(trained.record.facts), f"Saved {out}; the log is in {run}.")


@contextmanager
def _run_folder(out: Path) -> Iterator[Path]:
    """The folder for the run that writes `out`, once that is known to be free. All processes work in the block."""
    from metamed.cli.outputs import check_output
    from metamed.core import distributed
    from metamed.storage.provenance import folder_beside

    with distributed.command():
        if distributed.leads():
            check_output(out)
        yield folder_beside(out)


def _common(data: str, reading: Reading, novel: list[str] | None, held_out: float | None) -> "mm.Cohort":
    """The part of the data that may be trained on."""
    cohort = read(data, reading)
    common, _ = split(cohort, data, novel, held_out) or (cohort, None)
    return common


def _command_of(run: Path) -> dict[str, Any]:
    """What `train` noted in a run's folder: its working "folder", its "words" and the "record" of what it did."""
    if not (file := run / _COMMAND).is_file():
        raise InputError(f"{run} has no {_COMMAND}. Name the folder of a finished `metamed train`.")
    return json.loads(file.read_bytes())
