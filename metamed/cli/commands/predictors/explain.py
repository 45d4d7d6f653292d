from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Device, Plugins, Reading
from tasksets.common.errors import InputError, counted


@app.command()
@options.reads_data
def explain(
    file: Annotated[Path, Argument(help="A predictor's file.")],
    inputs: Annotated[list[str], Argument(help="Files, folders, a PACS export or a sheet.")],
    *,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder to write to.")],
    of: Annotated[str | None, Option(metavar="CLASS", help="The class to explain. Default: each one's answer.")] = None,
    grid: Annotated[
        int | None, Option(help="Hide squares in turn, so many along a side. Default: weigh the tokens.")
    ] = None,
    device: Device = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Show what in each input speaks for its answer: heat maps, and a sheet of each part's weight."""
    from metamed.cli import arguments, explanations

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder, and what it holds could be lost. Choose another name.")
    arguments.run_plugins(plugins)
    predictor = arguments.predictor(file, device)
    cohort = predictor.read(inputs, **reading)
    if not cohort.schema.takes_files:
        options.refuse("is for pictures", grid=grid)
    arguments.tell(*cohort.reading.notes)
    maps = explanations.write(predictor, cohort, of, grid, out)
    print(f"Saved {out / explanations.SHEET} for {counted(len(cohort), 'input')}.")
    if maps:
        print(f"Beside it: {counted(maps, 'heat map')}. Amber speaks for the answer, and blue against it.")
