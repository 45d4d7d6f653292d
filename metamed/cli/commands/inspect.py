from pathlib import Path
from typing import Annotated

from typer import Argument

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Reading,
)


@app.command()
@options.reads_data
def inspect(
    source: Annotated[str | None, Argument(help="Data or a model file. With neither, lists the catalog.")] = None,
    *,
    plugins: options.Plugins = None,
    reading: Reading,
) -> None:
    """What was read and what could make a result false, or what a model file holds."""
    if plugins:
        from metamed.cli.arguments import run_plugins

        run_plugins(plugins)
    if source is None:
        from tasksets.catalog import listing

        print(listing())
    elif source.endswith(".safetensors") or _starts_as_model_file(Path(source)):
        from metamed.loading import describe_file

        print(describe_file(source))
    else:
        from tasksets.audit import describe

        print(describe(mm.Cohort.read(source, **reading)))


def _starts_as_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')
