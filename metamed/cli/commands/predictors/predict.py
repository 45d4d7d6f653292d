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
    among: Annotated[list[str] | None, Option(help="The only classes, or genes, to rank. May be repeated.")] = None,
    genes: options.Genes = None,
    coverage: Annotated[
        float | None, Option(help="Of the possible classes, or of a number's interval. Default: 0.9.")
    ] = None,
    per_patient: Annotated[bool, Option("--per-patient", help="One answer a patient, from all their inputs.")] = False,
    sensitivity: options.Sensitivity = None,
    threshold: options.Threshold = None,
    support: Annotated[str | None, Option(help="The labelled examples, to name the nearest ones.")] = None,
    masks: Annotated[Path | None, Option(help="The folder to write masks to. Default: named after --out.")] = None,
    dicom_seg: Annotated[bool, Option("--dicom-seg", help="Write the masks of DICOM series as DICOM SEG.")] = False,
    instances: Annotated[Path | None, Option(help="For bags, a CSV file to write each instance's scores to.")] = None,
    rules: Annotated[int | None, Option(min=1, help="For a table, show at most so many rules that imitate it.")] = None,
    seed: Annotated[int, Option(min=0, help="For a plugin's learner that draws random numbers. Ours draw none.")] = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Label new inputs: a row for each, with a `prediction` column."""
    import pandas as pd

    from metamed.adaptation import presentation
    from metamed.adaptation.predictors import ClassPredictor, MaskPredictor, NumberPredictor, ProbabilityPredictor
    from metamed.cli import arguments, labelling, predictions
    from metamed.cli.outputs import about_patients, check_output
    from metamed.core.output import csv_text
    from metamed.core.randomness import seeded

    for output in filter(None, (out, instances)):
        check_output(output, file, support, *inputs, replaces="predictions")
        if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
            raise InputError(f"Predictions are written as CSV, which {output} would not be taken for. End it in .csv.")
    if out and out == instances:
        raise InputError(f"--out and --instances both name {out}. Choose two names.")
    arguments.run_plugins(plugins)
    predictor = arguments.predictor(file, device)
    if per_patient:
        options.refuse("describes single inputs", "Leave it out with --per-patient", top=top, support=support)
    if not isinstance(predictor, ClassPredictor | NumberPredictor):
        options.refuse("is for classes and numbers", coverage=coverage)
    if isinstance(predictor, MaskPredictor):
        masks = masks or Path(f"{(out or file).with_suffix('')}-masks")
    else:
        options.refuse("is for predictors of masks", masks=masks, dicom_seg=dicom_seg)
    columns = presentation.Columns(
        coverage=coverage,
        sensitivity=options.pairs("--sensitivity", sensitivity, float) or None,
        threshold=options.pairs("--threshold", threshold, float) or None,
        per_patient=per_patient,
        top=top,
        among=options.split_commas(among, tuple(predictor.classes)) or None,
        genes=genes,
        folder=masks,
        dicom_seg=dicom_seg,
    )
    least = {}
    if isinstance(predictor, ProbabilityPredictor):
        least = predictor.thresholds(columns.sensitivity, columns.threshold, per_patient)
    cohort, unread = predictions.read_batch(predictor, inputs, predictions.for_inputs(reading) if support else reading)
    arguments.tell(*cohort.reading.notes)
    examples = labelling.read_further(support, predictor, reading) if support else None
    with seeded(seed):
        table, answered = predictions.table(predictor, cohort, columns, examples)
        if rules:
            arguments.tell(str(predictor.rules(answered, rules)))
        written = {instances: predictions.instances(predictor, answered)} if instances else {}
    if unread:
        table = pd.concat([table, pd.DataFrame(unread.items(), columns=["input", "error"])])
    if out:
        written[out] = table
    else:
        print(csv_text(table), end="")
    for output, frame in written.items():
        with about_patients(output) as scratch:
            scratch.write_text(csv_text(frame), "utf-8")
    errors = list(table["error"].dropna()) if "error" in table else []
    arguments.tell(f"{counted(len(table) - len(errors), 'prediction')}. {presentation.assumption(predictor)}".strip())
    arguments.tell(*predictions.cautions(predictor, answered, table, least))
    if errors:
        raise InputError("\n  ".join([f"{counted(len(errors), 'input')} got an error in place of an answer:", *errors]))
