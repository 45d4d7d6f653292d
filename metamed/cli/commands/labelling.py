"""The commands that choose cases, and write a sheet of them for an expert to label."""

from pathlib import Path

from typer import Argument, Context, Option

import metamed as mm
from metamed.cli.app import data_command, tell
from metamed.cli.arguments import encoder_options, load_model, read
from metamed.cli.options import Device, EncoderName, NewSheet, Reading, Seed, Weights, Window
from tasksets.common.errors import InputError, counted


@data_command
def search(
    examples: str = Argument(help="A few cases of what is sought: a folder or a sheet."),
    archive: str = Argument(help="Where to look: a folder, a PACS export or a sheet."),
    *,
    out: NewSheet,
    top: int = Option(20, min=1, help="How many cases to list."),
    like: str | None = Option(None, metavar="CLASS", help="Of examples of several classes, the one sought."),
    per_patient: bool = Option(False, "--per-patient", help="List only each patient's best case."),
    learner: str = Option("ridge", help="A learner's or a predictor's file."),
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Rank an archive for more cases like the examples, and write a sheet for an expert to label."""
    import pandas as pd

    from metamed.cli import labelling
    from metamed.core import distributed

    with distributed.command():
        labelling.check_new(out)
        model, cases = load_model(learner, device), read(archive, reading).without_labels()
        sheets = labelling.sheets_of(cases, model)
        shown = labelling.read_examples(examples, sheets.pool, _if_alike(examples, archive, reading))
        # An example that lies in the archive is no find, and neither is its patient where patients are counted.
        seen = pd.Series(cases.source.keys(cases.rows)).isin(shown.source.keys(shown.rows))
        patients, same = shown.known("patient").dropna(), cases.take(seen)
        # Short rows of two patients may be alike by chance.
        seen[seen] = pd.notna(same.identities) | same.known("patient").isin(patients).to_numpy()
        if per_patient:
            seen = cases.column("patient").isin([*cases.column("patient")[seen], *patients])
        if not len(rest := seen.index[~seen]):
            raise InputError(f"{archive} holds nothing but the examples. Name a larger archive.")
        found = mm.search(
            shown,
            sheets.pool.take(rest),
            model,
            top=top,
            like=like,
            per_patient=per_patient,
            seed=seed,
            device=device,
            **encoder_options(encoder, weights, window),
        )
        frame = sheets.frame(rest[found.row].to_numpy())
        frame["search score"] = found.score.round(3)
        if distributed.leads():
            labelling.write_sheet(frame, out)
        print(f"Saved {out}: the best {len(frame):,} of {counted(len(rest), 'case')}.")
        if seen.any():
            print(f"Left out, as the examples' own: {counted(seen.sum(), 'case')}.")
        print('Fill in its column "label". Then adapt reads it, and so does search, with --like.')


@data_command
def suggest(
    context: Context,
    pool: str = Argument(help="The cases to choose from: a sheet or a folder."),
    *,
    out: NewSheet,
    count: int = Option(20, min=1, help="How many cases to ask about."),
    learner: str = Option("ridge", help="A learner's file; or a predictor's, to ask about what it doubts."),
    labelled: str | None = Option(
        None, help="The last round's sheet, or other labelled cases. They are carried into the new sheet."
    ),
    policy: str = Option("rule", help="rule; or, given a predictor, learned."),
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Write a sheet of the cases most worth labelling, for adapt or update to read once it is filled in."""
    from metamed.cli import labelling

    labelling.check_new(out)
    model, cases = load_model(learner, device), read(pool, reading)
    if Path(pool).is_dir() and "label" not in cases.reading.columns and cases.column("label").notna().all():
        tell("Every file lies in a folder, so the folders are not taken for classes.")
        cases = cases.without_labels()
    sheets = labelling.sheets_of(cases, model)
    if labelled:
        sheets.take_labels(labelled, _if_alike(labelled, pool, reading))
    if sheets.pool.column("label").notna().all():
        raise InputError(f"Every case of {pool} has a label. To choose among them anyway, --ignore their column.")
    settings = encoder_options(encoder, weights, window)
    chosen = mm.suggest(sheets.pool, model, count=count, policy=policy, seed=seed, device=device, **settings)
    frame = sheets.frame(chosen)
    labelling.write_sheet(frame, out)
    blank = frame.label.isna().sum()
    print(f"Saved {out}: {counted(blank, 'case')} to label, and {len(frame) - blank:,} labelled before.")
    again = sheets.pool.source.sheet_options(list(frame))
    again |= {name: context.params[name] for name in ("plugin", "ontology", "label_type")}
    if isinstance(model, mm.Predictor):  # Adapting anew would drop its examples.
        then = labelling.next_command(["update", learner, out], again, Path(learner))
    else:
        again |= {"encoder": encoder, "weights": weights, "window": window}
        again["learner"] = learner if isinstance(model, mm.Learner) else None
        then = labelling.next_command(["adapt", out], again, Path("predictor.safetensors"))
    print(f'Fill in as much of its column "label" as you can. Then:\n  {then}')


def _if_alike(source: str, other: str, reading: Reading) -> Reading:
    """The options of the `other` source, which fit this one too if both are folders or both are sheets."""
    return reading if Path(source).is_dir() == Path(other).is_dir() else {}
