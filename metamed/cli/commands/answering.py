"""The commands that put a predictor to use."""

from pathlib import Path

from typer import Option

import metamed as mm
from metamed.cli.app import data_command, tell
from metamed.cli.arguments import load_predictor, noted
from metamed.cli.options import (
    Device,
    Genes,
    Inputs,
    PredictorFile,
    Reading,
    Sensitivity,
    Threshold,
    pairs,
    refuse,
    split_commas,
)
from metamed.core.output import csv_text, write_csv
from tasksets.common.errors import InputError, counted


@data_command
def predict(
    file: PredictorFile,
    inputs: Inputs,
    *,
    out: Path | None = Option(None, help="The CSV file to write. Default: print."),
    top: int | None = Option(None, min=1, help="Add a ranked differential of this length."),
    among: list[str] | None = Option(None, help="The only classes, or genes, to rank. May be repeated."),
    genes: Genes = None,
    coverage: float | None = Option(None, help="Of the possible classes, or of a number's interval. Default: 0.9."),
    per_patient: bool = Option(False, "--per-patient", help="One answer a patient, from all their inputs."),
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
    support: str | None = Option(None, help="The labelled examples, to name the nearest ones."),
    masks: Path | None = Option(None, help="The folder to write masks to. Default: named after --out."),
    dicom_seg: bool = Option(False, "--dicom-seg", help="Write the masks of DICOM series as DICOM SEG."),
    instances: Path | None = Option(None, help="For bags, a CSV file to write each instance's scores to."),
    rules: int | None = Option(None, min=1, help="For a table, show at most so many rules that imitate it."),
    seed: int = Option(0, min=0, help="For a plugin's learner that draws random numbers. Ours draw none."),
    device: Device = None,
    reading: Reading,
) -> None:
    """Label new inputs: a row for each, with a `prediction` column."""
    import pandas as pd

    from metamed.adaptation import presentation
    from metamed.cli import labelling, outputs, predictions
    from metamed.core.randomness import seeded

    for output in filter(None, (out, instances)):
        outputs.check_output(output, support, *inputs, replaces="predictions")
        if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json"):
            raise InputError(f"Predictions are written as CSV, which {output} would not be taken for. End it in .csv.")
    if out and out == instances:
        raise InputError(f"--out and --instances both name {out}. Choose two names.")
    predictor = load_predictor(file, device)
    if per_patient:
        refuse("describes single inputs", "Leave it out with --per-patient", top=top, support=support)
    if isinstance(predictor, mm.MaskPredictor):
        masks = masks or Path(f"{(out or file).with_suffix('')}-masks")
    else:
        refuse("is for predictors of masks", masks=masks, dicom_seg=dicom_seg)
    columns = presentation.Columns(
        coverage=coverage,
        per_patient=per_patient,
        top=top,
        among=split_commas(among, predictor.classes) or None,
        genes=genes,
        folder=masks,
        dicom_seg=dicom_seg,
        **pairs(float, sensitivity=sensitivity, threshold=threshold),
    )
    thresholds = {}
    if isinstance(predictor, mm.ClassPredictor | mm.FindingPredictor):
        thresholds = predictor.thresholds(columns.sensitivity, columns.threshold, per_patient)
    cohort, unread = predictions.read_batch(predictor, inputs, predictions.for_inputs(reading) if support else reading)
    examples = labelling.read_further(support, predictor, reading) if support else None
    with seeded(seed):
        table, answered = predictions.table(predictor, noted(cohort), columns, examples)
        if rules:
            tell(predictor.rules(answered, rules))
        if instances:  # A new file is its owner's alone, as the patients' own data may be.
            write_csv(predictions.instances(predictor, answered), instances, private=not instances.exists())
    if unread:
        table = pd.concat([table, pd.DataFrame(unread.items(), columns=["input", "error"])])
    if out:
        write_csv(table, out, private=not out.exists())
    else:
        print(csv_text(table), end="")
    errors = list(table["error"].dropna()) if "error" in table else []
    tell(f"{counted(len(table) - len(errors), 'prediction')}. {presentation.assumption(predictor)}".strip())
    tell(*predictions.cautions(predictor, answered, table, thresholds))
    if errors:
        raise InputError("\n  ".join([f"{counted(len(errors), 'input')} got an error in place of an answer:", *errors]))


@data_command
def explain(
    file: PredictorFile,
    inputs: Inputs,
    *,
    out: Path = Option(metavar="FOLDER", help="A new or empty folder to write to."),
    of: str | None = Option(None, metavar="CLASS", help="The class to explain. Default: each one's answer."),
    grid: int | None = Option(None, help="Hide squares in turn, so many along a side. Default: weigh the tokens."),
    device: Device = None,
    reading: Reading,
) -> None:
    """Show what in each input speaks for its answer: heat maps, and a sheet of each part's weight."""
    from metamed.cli import explanations

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and what it holds could be lost. Choose another name.")
    predictor = load_predictor(file, device)
    cohort = noted(predictor.read(inputs, **reading))
    if not cohort.schema.takes_files:
        refuse("is for pictures", grid=grid)
    explanations.write(predictor, cohort, of, grid, out)


@data_command
def export(
    file: PredictorFile,
    *,
    out: Path = Option(help="The .onnx file to write. It must not exist yet."),
    cases: str | None = Option(
        None, help="Inputs to check the graph on, which also name a table's categories: a sheet or folder."
    ),
    reading: Reading,
) -> None:
    """Write a predictor of pictures or a table as one ONNX graph, with its preprocessing."""
    from metamed.cli.outputs import check_output

    if out.suffix.lower() != ".onnx":
        raise InputError(f"The graph is written as ONNX, which {out} would not be taken for. End it in .onnx.")
    if not cases:
        refuse("says how to read the cases", "Give --cases too", **reading)
    check_output(out)
    predictor = load_predictor(file, "cpu")
    difference = predictor.export(out, cases and predictor.read(cases, **reading))
    inputs = "these cases" if cases else "synthetic inputs"
    print(f"Saved {out}. On {inputs}, it differs from the predictor by at most {difference:.2g}.")


@data_command
def serve(
    file: PredictorFile,
    *,
    port: int = Option(8000, min=0, max=65535, help="0 takes any that is free."),
    host: str = Option("127.0.0.1", help="The address to listen on. Beyond this machine, use a proxy with TLS."),
    pool: str | None = Option(None, help="Unlabelled cases to label on the page: a folder or a sheet."),
    labels: Path | None = Option(None, help="The CSV file for those labels. Default: named after FILE."),
    megabytes: float | None = Option(
        None, min=0.001, help="The most that one request may hold. Default: 200, or for sheets 16."
    ),
    genes: Genes = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Answer over HTTP, with a page for clinicians. The token is METAMED_TOKEN, or else a new one.

    The predictor's file is never changed.
    """
    from metamed.cli import serving

    if not pool:
        refuse("applies to a pool", "Give --pool too", labels=labels, **reading)
    with serving.listening(host, port) as socket:
        predictor = load_predictor(file, device)
        cases = noted(predictor.read(pool, **reading)) if pool else None
        serving.serve(predictor, file, socket, cases, labels, most_megabytes=megabytes, genes=genes)
