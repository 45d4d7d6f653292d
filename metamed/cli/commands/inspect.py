"""Describing data or a model file."""

from pathlib import Path

from typer import Argument, Option

import metamed as mm
from metamed.cli.app import data_command
from metamed.cli.options import Reading, refuse
from metamed.core.output import write_file
from tasksets.common.errors import InputError


@data_command
def inspect(
    source: str | None = Argument(None, help="Data or a model file. With neither, lists the catalog."),
    *,
    card: Path | None = Option(None, metavar="FILE", help="For a model, save this as a model card, in Markdown."),
    reading: Reading,
) -> None:
    """What was read and what could make a result false, or what a model file holds."""
    is_model = source and _is_model_file(Path(source))
    if card and not is_model:
        raise InputError("--card describes a model. Name the file that train or adapt wrote.")
    if source is None or is_model:
        refuse("says how to read data, and none is named", **reading)
    if source is None:
        from tasksets.catalog import listing

        print(listing())
    elif is_model:
        from metamed.cli.description import describe_file, model_card
        from metamed.cli.outputs import check_output

        print(describe_file(source))
        if card:
            check_output(card)
            write_file(card, model_card(source))
            print(f"Saved {card}.")
    else:
        from tasksets.audit import describe

        print(describe(mm.Cohort.read(source, **reading)))


def _is_model_file(path: Path) -> bool:
    """By its name or its first bytes, which spares importing torch to describe a sheet."""
    from tasksets.common.formats import first_bytes

    return path.suffix == ".safetensors" or (path.is_file() and first_bytes(path).startswith(b'{"__metadata__"', 8))
