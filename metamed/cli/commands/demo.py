from pathlib import Path
from typing import Annotated

from typer import Option

from metamed.cli.app import app
from metamed.cli.options import (
    Device,
    Seed,
)


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("metamed-demo"),
    steps: Annotated[int, Option(help="Training steps.")] = 500,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """The whole job on built-in synthetic pictures. It downloads nothing."""
    from metamed.cli.demo import run_demo

    run_demo(out, steps, seed, device)
