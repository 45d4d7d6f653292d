from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Device,
    Plugins,
    Reading,
)
from tasksets.common.errors import InputError, counted


@app.command()
@options.reads_data
def predict(
    file: Annotated[Path, Argument(help="A predictor's file.")],
    inputs: Annotated[list[str], Argument(help="Files, folders, a PACS export or a sheet.")],
    *,
    out: Annotated[Path | None, Option(help="The CSV file to write. Default: print.")] = None,
    top: Annotated[int | None, Option(min=1, help="Add a ranked differential of this length.")] = None,
    coverage: Annotated[float, Option(help="Of the possible classes, or of a number's interval.")] = 0.9,
    support: Annotated[str | None, Option(help="The labelled examples, to name the nearest ones.")] = None,
    masks: Annotated[Path | None, Option(help="The folder to write masks to. Default: named after --out.")] = None,
    instances: Annotated[Path | None, Option(help="For bags, a CSV file to write each instance's scores to.")] = None,
    rules: Annotated[int | None, Option(min=1, help="For a table, show at most so many rules that imitate it.")] = None,
    seed: Annotated[int, Option(min=0, help="For a plugin's learner that draws random numbers. Ours draw none.")] = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Label new inputs: a row for each, with a `prediction` column."""
    from metamed.cli import arguments, predictions
    from metamed.core.modules import seeded
    from metamed.core.output import csv_text, write_csv

    for output in filter(None, (out, instances)):
        arguments.check_output(output, file, support, *inputs)
    arguments.run_plugins(plugins)
    if not isinstance(predictor := mm.load(file, device=device), mm.Predictor):
        raise InputError(f"{file} is a learner, which has no task yet. Make a predictor from it with metamed adapt.")
    cohort = predictor.read(inputs, **predictions.for_inputs(reading))
    arguments.tell(*cohort.reading.notes)
    examples = arguments.read(support, reading) if support else None
    if masks:
        predictor.only_for("--masks", "mask")
    with seeded(seed):
        if rules:
            arguments.tell(str(predictor.rules(cohort, rules)))
        if instances:
            write_csv(predictions.instances(predictor, cohort), instances)
        if predictor.label_type == "mask":
            table = predictions.outlines(predictor, cohort, masks or Path(f"{(out or file).with_suffix('')}-masks"))
        else:
            table = predictions.table(predictor, cohort, coverage, top, examples)
    if out:
        write_csv(table, out)
    else:
        print(csv_text(table), end="")
    arguments.tell(f"{counted(len(table), 'prediction')}. {predictions.assumption(predictor)}".strip())
    if flagged := sum(table.get("unusual", ())):
        arguments.tell(
            f"Unlike anything in the examples or in training, so not to be trusted: {counted(flagged, 'input')}."
        )
