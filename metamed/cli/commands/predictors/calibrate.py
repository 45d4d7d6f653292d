from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Device, Plugins, Reading


@app.command()
@options.reads_data
def calibrate(
    file: Annotated[Path, Argument(help="A predictor's file.")],
    cohort: Annotated[str, Argument(help="Labelled patients that it has not seen: a sheet or class folders.")],
    *,
    out: Annotated[Path, Option(help="The new predictor's file.")],
    sensitivity: options.Sensitivity = None,
    threshold: options.Threshold = None,
    prevalence: options.Shares = None,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Take a predictor's probabilities, sets and thresholds from a validation cohort, and write a new one."""
    from metamed.adaptation import presentation
    from metamed.cli import arguments, labelling
    from metamed.cli.outputs import check_output, check_same_task

    check_output(out, file, cohort, replaces="predictor")
    arguments.run_plugins(plugins)
    old = arguments.predictor(file, device)
    cases = labelling.read_further(cohort, old, reading)
    arguments.tell(*cases.reading.notes)
    given = {"sensitivity": sensitivity, "threshold": threshold, "prevalence": prevalence}
    new = old.calibrated(
        cases, **{name: options.pairs(f"--{name}", each, float) for name, each in given.items() if each}
    )
    check_same_task(out, new, cases)
    new.save(out)
    print(f"{presentation.assumption(new)} Saved {out}. Test it on other patients than these.".strip())
