from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import Plugins, Reading
from tasksets.common.errors import InputError


@app.command()
@options.reads_data
def export(
    file: Annotated[Path, Argument(help="A predictor's file.")],
    *,
    out: Annotated[Path, Option(help="The .onnx file to write. It must not exist yet.")],
    cases: Annotated[
        str | None,
        Option(help="Inputs to check the graph on, which also name a table's categories: a sheet or folder."),
    ] = None,
    plugins: Plugins = None,
    reading: Reading,
) -> None:
    """Write a predictor of pictures or a table as one ONNX graph, with its preprocessing."""
    from metamed.cli import arguments
    from metamed.cli.outputs import check_output

    if out.suffix.lower() != ".onnx":
        raise InputError(f"The graph is written as ONNX, which {out} would not be taken for. End it in .onnx.")
    if not cases:
        options.refuse("says how to read the cases", "Give --cases too", **reading)
    check_output(out, file)
    arguments.run_plugins(plugins)
    predictor = arguments.predictor(file, "cpu")
    difference = predictor.export(out, cases and predictor.read(cases, **reading))
    inputs = "these cases" if cases else "synthetic inputs"
    print(f"Saved {out}. On {inputs}, it differs from the predictor by at most {difference:.2g}.")
