from pathlib import Path
from typing import Annotated, Any

from typer import Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Data,
    Device,
    EncoderName,
    Novel,
    Plugins,
    Reading,
    Seed,
    Shares,
    Steps,
    Trainable,
    Weights,
    Window,
)
from tasksets.common.errors import InputError


@app.command()
@options.reads_data
def evaluate(
    data: Data,
    *,
    novel: Novel = None,
    held_out: options.HeldOut = None,
    learner: Annotated[
        list[str] | None,
        Option(
            help="A learner's or predictor's file, or a method to train on the other classes. Repeat it to compare."
        ),
    ] = None,
    ways: Annotated[int | None, Option(help="Classes an episode.")] = None,
    shots: Annotated[str | None, Option(help="Examples a class, such as 1,5,10.")] = None,
    count: Annotated[int | None, Option(help="Episodes for each number of shots. Default: 200, for masks 20.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate by patient in so many folds, with no episodes.")] = None,
    report: Annotated[
        list[Path] | None, Option(help="An .html, .json, .csv, .tex, .png, .svg or .pdf file. May be repeated.")
    ] = None,
    by: Annotated[list[str] | None, Option(help="A column to break the results down by, such as sex or age.")] = None,
    new_site: Annotated[bool, Option("--new-site", help="Leave out each site in turn, and adapt to it.")] = False,
    keep_known: Annotated[bool, Option("--keep-known", help="Add the novel classes to the common ones.")] = False,
    threshold: Annotated[
        list[str] | None, Option(help="For a predictor: CLASS=PROBABILITY from which it is positive.")
    ] = None,
    overlays: Annotated[int, Option(min=0, help="For masks, how many patients' pictures the page shows.")] = 0,
    prevalence: Shares = None,
    seeds: Annotated[int, Option(min=1, help="How many times to train each named method.")] = 1,
    encoder: EncoderName = None,
    weights: Weights = None,
    trainable: Trainable = False,
    window: Window = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Compare learners and plain baselines on the same episodes, or validate predictors."""
    from metamed.cli import arguments
    from metamed.cli.outputs import check_output
    from metamed.core import distributed
    from metamed.evaluation.report.plots import is_plot
    from metamed.evaluation.report.report import check_report_path
    from metamed.learners.choice import usual_learner

    with distributed.command():
        for file in report or []:
            check_report_path(file)
            if not is_plot(file):
                check_output(file, data, *learner or (), replaces="report")
        arguments.run_plugins(plugins)
        cohort = arguments.read(data, reading)
        words = learner or [usual_learner(cohort)]
        stems = [Path(word).stem for word in words]
        models = {
            stem if stems.count(stem) == 1 else word: arguments.model(word, device)
            for stem, word in zip(stems, words, strict=True)
        }
        if new_site and (novel or held_out):
            raise InputError("--new-site keeps the classes and changes the site. Leave out --novel and --held-out.")
        whole = new_site or (keep_known and not held_out and not any(isinstance(each, str) for each in models.values()))
        common, tested = (not whole and arguments.split(cohort, data, novel, held_out)) or (None, cohort)
        learners: Any = {name: [each] * seeds if isinstance(each, str) else each for name, each in models.items()}
        untrained = [each for each in models.values() if isinstance(each, str) or not _is_trained(each)]
        if seeds > 1 and not any(isinstance(each, str) for each in untrained):
            raise InputError("--seeds is for methods that are given by name, and these are files. Leave it out.")
        found = mm.evaluate(
            tested,
            learners,
            train_on=common if untrained else None,
            training=arguments.encoder_options(encoder, weights, trainable, window) | {"steps": steps},
            ways=ways,
            shots=options.whole_numbers("--shots", shots),
            count=count,
            folds=folds,
            seed=seed,
            by=by or (),
            overlays=overlays,
            new_site=new_site,
            keep_known=keep_known,
            threshold=options.pairs("--threshold", threshold, float),
            prevalence=options.pairs("--prevalence", prevalence, float),
            device=device if untrained else None,  # Files were opened on it.
        )
        print(found)
        for file in (report or []) if distributed.leads() else ():
            found.save(file)


def _is_trained(model: "mm.Learner | mm.Predictor") -> bool:
    return isinstance(model, mm.Predictor) or model.trained
