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
def search(
    examples: Annotated[str, Argument(help="A few cases of what is sought: a folder or a sheet.")],
    archive: Annotated[str, Argument(help="Where to look: a folder, a PACS export or a sheet.")],
    *,
    out: Annotated[Path, Option(help="The sheet to write, .xlsx or .csv. It must not exist yet.")],
    top: Annotated[int, Option(min=1, help="How many cases to list.")] = 20,
    like: Annotated[str | None, Option(metavar="CLASS", help="Of examples of several classes, the one sought.")] = None,
    per_patient: Annotated[bool, Option("--per-patient", help="List only each patient's best case.")] = False,
    learner: Annotated[str, Option(help="A learner's or a predictor's file.")] = "ridge",
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Rank an archive for more cases like the examples, and write a sheet for an expert to label."""
    import pandas as pd

    from metamed.cli import arguments, labelling
    from metamed.core import distributed

    with distributed.command():
        labelling.check_new(out)
        arguments.run_plugins(plugins)
        model, cases = arguments.model(learner, device), arguments.read(archive, reading).without_labels()
        sheets = labelling.sheets_of(cases, model)
        shown = labelling.read_examples(
            examples, sheets.pool, reading if Path(examples).is_dir() == Path(archive).is_dir() else {}
        )
        # An example that lies in the archive is no find, and neither is its patient where patients are counted.
        seen = pd.Series(cases.source.keys(cases.rows)).isin(shown.source.keys(shown.rows))
        same = cases.take(seen)  # Short rows of two patients may be alike by chance.
        seen[seen] = pd.notna(same.identities) | same.known("patient").isin(shown.known("patient").dropna()).to_numpy()
        if per_patient:
            seen = cases.column("patient").isin([*cases.column("patient")[seen], *shown.known("patient").dropna()])
        if not len(rest := seen.index[~seen]):
            raise InputError(f"{archive} holds nothing but the examples. Name a larger archive.")
        settings = arguments.encoder_options(encoder, weights, False, window)
        settings.update(seed=seed, device=device)
        found = mm.search(shown, sheets.pool.take(rest), model, top=top, like=like, per_patient=per_patient, **settings)
        frame = sheets.frame(rest[found.row].to_numpy()).assign(**{"search score": found.score.round(3)})
        if distributed.leads():
            labelling.write_sheet(frame, out)
        print(f"Saved {out}: the best {len(frame):,} of {counted(len(rest), 'case')}.")
        if seen.any():
            print(f"Left out, as the examples' own: {counted(int(seen.sum()), 'case')}.")
        print('Fill in its column "label". Then adapt reads it, and so does search, with --like.')
