from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
    per_patient: Annotated[bool, Option("--per-patient", help="One answer a patient, from all their inputs.")] = False,
    sensitivity: Annotated[
        list[str] | None, Option(metavar="CLASS=SHARE", help="Find this share of a class's cases, such as mel=0.9.")
    ] = None,
    threshold: Annotated[
        list[str] | None, Option(metavar="CLASS=P", help="Answer with a class from this probability.")
    ] = None,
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
    from metamed.adaptation.presentation import assumption
    from metamed.cli import arguments, predictions
    from metamed.cli.outputs import check_output
    from metamed.core.output import csv_text, write_csv
    from metamed.core.randomness import seeded

    for output in filter(None, (out, instances)):
        check_output(output, file, support, *inputs, replaces="predictions")
        if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
            raise InputError(f"Predictions are written as CSV, which {output} would not be taken for. End it in .csv.")
    if out and out == instances:
        raise InputError(f"--out and --instances both name {out}. Choose two names.")
    arguments.run_plugins(plugins)
    predictor = arguments.predictor(file, device)
    if per_patient and (top or support):
        raise InputError("--top and --support describe single inputs. Leave them out with --per-patient.")
    wanted, given = (
        options.pairs(*each, float) or None for each in [("--sensitivity", sensitivity), ("--threshold", threshold)]
    )
    least = predictor.thresholds(wanted, given, per_patient) if wanted or given else {}
    cohort = predictor.read(inputs, **predictions.for_inputs(reading))
    arguments.tell(*cohort.reading.notes)
    examples = arguments.read(support, reading) if support else None
    with seeded(seed):
        if rules:
            arguments.tell(str(predictor.rules(cohort, rules)))
        if instances:
            write_csv(predictions.instances(predictor, cohort), instances)
        folder = masks or Path(f"{(out or file).with_suffix('')}-masks")
        table = predictions.table(predictor, cohort, coverage, folder, top, examples, least, per_patient)
    if out:
        write_csv(table, out)
    else:
        print(csv_text(table), end="")
    arguments.tell(f"{counted(len(table), 'prediction')}. {assumption(predictor)}".strip())
    arguments.tell(*predictions.cautions(predictor, cohort, table, least))
