from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Device, EncoderName, Plugins, Reading, Seed, Weights, Window
from tasksets.common.errors import InputError, counted


@app.command()
@options.reads_data
def suggest(
    pool: Annotated[str, Argument(help="The cases to choose from: a sheet or a folder.")],
    *,
    out: Annotated[Path, Option(help="The sheet to write, .xlsx or .csv. It must not exist yet.")],
    count: Annotated[int, Option(min=1, help="How many cases to ask about.")] = 20,
    learner: Annotated[str, Option(help="A learner's file; or a predictor's, to ask about what it doubts.")] = "ridge",
    labelled: Annotated[
        str | None, Option(help="The last round's sheet, or other labelled cases. They are carried into the new sheet.")
    ] = None,
    policy: Annotated[str, Option(help="rule; or, given a predictor, learned.")] = "rule",
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Write a sheet of the cases most worth labelling, for adapt or update to read once it is filled in."""
    from metamed.cli import arguments, labelling

    labelling.check_new(out)
    arguments.run_plugins(plugins)
    model, cases = arguments.model(learner, device), arguments.read(pool, reading)
    if Path(pool).is_dir() and "label" not in cases.reading.columns and cases.column("label").notna().all():
        arguments.tell("Every file lies in a folder, so the folders are not taken for classes.")
        cases = cases.without_labels()
    sheets = labelling.sheets_of(cases, model)
    if labelled:
        sheets.take_labels(labelled, reading if Path(labelled).is_dir() == Path(pool).is_dir() else {})
    if sheets.pool.column("label").notna().all():
        raise InputError(f"Every case of {pool} has a label. To choose among them anyway, --ignore their column.")
    settings = arguments.encoder_options(encoder, weights, False, window)
    chosen = mm.suggest(sheets.pool, model, count=count, policy=policy, seed=seed, device=device, **settings)
    frame = sheets.frame(chosen)
    labelling.write_sheet(frame, out)
    blank = int(frame.label.isna().sum())
    print(f"Saved {out}: {counted(blank, 'case')} to label, and {len(frame) - blank:,} labelled before.")
    print('Fill in as much of its column "label" as you can. Then:')
    again = sheets.pool.source.sheet_options(list(frame)) | {"plugin": plugins}
    again |= {name: reading.get(name) for name in ("ontology", "label_type")}
    if isinstance(model, mm.Predictor):  # Adapting anew would drop its examples.
        command = labelling.next_command(["update", learner, str(out)], again, Path(learner))
    else:
        again |= {"encoder": encoder, "weights": weights, "window": window}
        again |= {"learner": learner if isinstance(model, mm.Learner) else None}
        command = labelling.next_command(["adapt", str(out)], again, Path("predictor.safetensors"))
    print(f"  {command}")
