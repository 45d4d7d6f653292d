from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Device, Plugins, Reading
from tasksets.common.errors import InputError, counted


@app.command()
@options.reads_data
def update(
    file: Annotated[Path, Argument(help="A predictor's file, with its companion file beside it.")],
    more: Annotated[str, Argument(help="Further or corrected cases: a sheet, or a folder of class folders.")],
    *,
    out: Annotated[Path, Option(help="The new predictor's file.")],
    rename: Annotated[list[str] | None, Option(help="YOURS=THE PREDICTOR'S, for a class with another name.")] = None,
    new_class: Annotated[list[str] | None, Option(help="A label that only looks like a misspelling.")] = None,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Add cases to a predictor, or correct their labels, and write a new one."""
    from metamed.adaptation.predictors import ClassPredictor
    from metamed.analysis.summary import accuracy_text
    from metamed.cli import arguments, labelling, predictions
    from metamed.cli.outputs import check_output, check_same_task
    from metamed.serving.label_sheet import NEW_CLASS

    check_output(out, file, more, replaces="predictor")
    arguments.run_plugins(plugins)
    old = arguments.predictor(file, device)
    cases = labelling.read_further(more, old, reading)
    arguments.tell(*cases.reading.notes)
    if not len(cases.labelled()):
        raise InputError(f"No case of {more} has a label. Fill in its labels, or name their column with --label.")
    confirmed = [*(new_class or ()), *set(cases.table.get(NEW_CLASS, ())).intersection(cases.classes)]
    new = old.update(cases, rename=options.pairs("--rename", rename), new_classes=confirmed)
    check_same_task(out, new, cases)
    changes = [
        f"{name}: {counted(count, 'example')}, " + (f"from {old.shots[name]}." if name in old.shots else "and new.")
        for name, count in new.shots.items()
        if count != old.shots.get(name)
    ]
    changes += [f"{name}: no example is left." for name in old.shots if name not in new.shots]
    again = sum(old.shots.values()) + len(cases.labelled()) - sum(new.shots.values())
    if isinstance(new, ClassPredictor) and again:
        changes.append(f"It had {counted(again, 'case')} already, and now has the new labels for those.")
    if old.accuracy and new.accuracy:
        before, after = (accuracy_text(new.target, each.accuracy) for each in (old, new))
        changes.append(f"Each patient left out in turn, before: {before}.\nAnd now: {after}.")
    summary = predictions.summary(new, cases)
    new.save(out)
    print(*changes or ["No count changed."], summary, f"Saved {out}.", sep="\n")
