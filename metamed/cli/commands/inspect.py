from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import metamed as mm
from metamed.cli import options
from metamed.cli.app import app
from metamed.cli.options import (
    Reading,
)
from tasksets.common.errors import InputError


@app.command()
@options.reads_data
def inspect(
    source: Annotated[str | None, Argument(help="Data or a model file. With neither, lists the catalog.")] = None,
    *,
    card: Annotated[
        Path | None, Option(metavar="FILE", help="For a model, save this as a model card, in Markdown.")
    ] = None,
    plugins: options.Plugins = None,
    reading: Reading,
) -> None:
    """What was read and what could make a result false, or what a model file holds."""
    if plugins:
        from metamed.cli.arguments import run_plugins

        run_plugins(plugins)
    is_model = source is not None and (source.endswith(".safetensors") or _starts_as_model_file(Path(source)))
    if card and not is_model:
        raise InputError("--card describes a model. Name the file that train or adapt wrote.")
    if source is None or is_model:
        options.refuse("says how to read data, and none is named", **reading)
    if source is None:
        from tasksets.catalog import listing

        print(listing())
    elif is_model:
        from metamed.cli.description import describe_file, model_card
        from metamed.cli.outputs import check_output
        from metamed.core.output import replacing

        print(describe_file(source))
        if card:
            check_output(card, source)
            with replacing(card) as scratch:
                scratch.write_text(model_card(source), "utf-8")
            print(f"Saved {card}.")
    else:
        from tasksets.audit import describe

        print(describe(mm.Cohort.read(source, **reading)))


def _starts_as_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')
