"""The commands that write a predictor."""

from pathlib import Path

from typer import Argument, Option

import metamed as mm
from metamed.cli.app import data_command
from metamed.cli.arguments import encoder_options, load_learner, load_predictor, noted, read
from metamed.cli.options import (
    Device,
    EncoderName,
    LearnerName,
    NewClasses,
    NewPredictor,
    PredictorFile,
    Reading,
    Rename,
    Seed,
    Sensitivity,
    Shares,
    Threshold,
    Weights,
    Window,
    pairs,
)
from tasksets.common.errors import InputError, counted

_OF_DESCRIPTIONS = ("label", "terms", "ontology", "features", "encoding")


@data_command
def adapt(
    support: str | None = Argument(None, help="The labelled examples: a sheet, or a folder of class folders."),
    *,
    out: NewPredictor,
    learner: LearnerName = None,
    unlabelled: str | None = Option(None, help="Unlabelled inputs from the same place: a folder or a sheet."),
    pool_method: str | None = Option(None, help="How new classes use the unlabelled inputs."),
    descriptions: str | None = Option(None, help="A sheet with a typical case of each class, or HPO's phenotype.hpoa."),
    keep_known: bool | None = Option(None, help="Whether to answer with the training classes too."),
    rename: Rename = None,
    new_class: NewClasses = None,
    prevalence: list[str] | None = Option(None, help="CLASS=SHARE, repeated; or estimate."),
    organ: list[str] | None = Option(
        None, metavar="VALUE=NAME", help="For masks, a value's name, such as 1=kidney. Repeated."
    ),
    updatable: bool = Option(
        True, help="Keep the examples' features in the companion file, so that more can be added."
    ),
    purpose: str | None = Option(None, help="What it is for, in a sentence. inspect and the page show it."),
    encoder: EncoderName = None,
    weights: Weights = None,
    window: Window = None,
    seed: Seed = 0,
    device: Device = None,
    reading: Reading,
) -> None:
    """Make a predictor from a few labelled examples."""
    from metamed.cli import outputs, predictions

    outputs.check_output(out, replaces="a predictor")
    start, described, pool = load_learner(learner, device), None, None
    if descriptions:
        described = read(descriptions, {name: reading[name] for name in _OF_DESCRIPTIONS if name in reading})
    if support:
        examples = read(support, reading)
    elif described:
        examples = described.take([])
    else:
        raise InputError("Name the labelled examples, or give --descriptions.")
    if unlabelled:
        pool = predictions.read_like(examples, start, unlabelled, reading)
    shares = {"prevalence": "estimate"} if prevalence == ["estimate"] else pairs(float, prevalence=prevalence)
    predictor = mm.adapt(
        examples,
        start,
        unlabelled=pool,
        pool_method=pool_method,
        descriptions=described,
        keep_known=keep_known,
        new_classes=new_class,
        organs=pairs(str, organ=organ).get("organ"),
        seed=seed,
        device=device,
        **shares,
        **pairs(str, rename=rename),
        **encoder_options(encoder, weights, window),
    )
    outputs.check_same_task(out, predictor, examples)
    summary = predictions.summary(predictor, examples)
    predictor.save(out, updatable, purpose=purpose)
    print(f"{summary}\nSaved {out}.")


@data_command
def update(
    file: Path = Argument(help="A predictor's file, with its companion file beside it."),
    more: str = Argument(help="Further or corrected cases: a sheet, or a folder of class folders."),
    *,
    out: NewPredictor,
    rename: Rename = None,
    new_class: NewClasses = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Add cases to a predictor, or correct their labels, and write a new one."""
    from metamed.analysis.summary import accuracy_text
    from metamed.cli import labelling, outputs, predictions
    from metamed.serving.label_sheet import NEW_CLASS

    outputs.check_output(out, file, replaces="a predictor")
    old = load_predictor(file, device)
    cases = noted(labelling.read_further(more, old, reading))
    if not (given := len(cases.labelled())):
        raise InputError(f"No case of {more} has a label. Fill in its labels, or name their column with --label.")
    confirmed = [*(new_class or ()), *set(cases.table.get(NEW_CLASS, ())).intersection(cases.classes)]
    new = old.update(cases, new_classes=confirmed, **pairs(str, rename=rename))
    outputs.check_same_task(out, new, cases)
    changes = [
        f"{name}: {counted(count, 'example')}, " + (f"from {old.shots[name]}." if name in old.shots else "and new.")
        for name, count in new.shots.items()
        if count != old.shots.get(name)
    ]
    changes += [f"{name}: no example is left." for name in old.shots if name not in new.shots]
    again = sum(old.shots.values()) + given - sum(new.shots.values())
    if isinstance(new, mm.ClassPredictor) and again:
        changes.append(f"It had {counted(again, 'case')} already, and now has the new labels for those.")
    if old.accuracy and new.accuracy:
        before, after = (accuracy_text(new.target, each.accuracy) for each in (old, new))
        changes.append(f"Each patient left out in turn, before: {before}.\nAnd now: {after}.")
    summary = predictions.summary(new, cases)
    new.save(out)
    print(*changes or ["No count changed."], summary, f"Saved {out}.", sep="\n")


@data_command
def calibrate(
    file: PredictorFile,
    cohort: str = Argument(help="Labelled patients that it has not seen: a sheet or class folders."),
    *,
    out: NewPredictor,
    sensitivity: Sensitivity = None,
    threshold: Threshold = None,
    prevalence: Shares = None,
    device: Device = None,
    reading: Reading,
) -> None:
    """Take a predictor's probabilities, sets and thresholds from a validation cohort, and write a new one."""
    from metamed.adaptation import presentation
    from metamed.cli import labelling, outputs

    outputs.check_output(out, file, replaces="a predictor")
    old = load_predictor(file, device)
    cases = noted(labelling.read_further(cohort, old, reading))
    new = old.calibrated(cases, **pairs(float, sensitivity=sensitivity, threshold=threshold, prevalence=prevalence))
    outputs.check_same_task(out, new, cases)
    new.save(out)
    print(f"{presentation.assumption(new)} Saved {out}. Test it on other patients than these.".strip())
