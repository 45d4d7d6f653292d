from contextlib import nullcontext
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
    serve: Annotated[bool, Option("--serve", help="Then serve the predictor, with a pool to label.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For --serve. 0 takes any that is free.")] = 8000,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """The whole job on built-in synthetic pictures. It downloads nothing."""
    from metamed.cli import serving
    from metamed.cli.demo import PREDICTOR, run_demo

    with serving.listening("127.0.0.1", port) if serve else nullcontext() as socket:
        predictor, others = run_demo(out, steps, seed, device)
        if socket:
            print(f"\n5. Serving it. Drop pictures from {out / 'data' / 'pictures'} on the page, or label some.")
            serving.serve(predictor, out / PREDICTOR, socket, others.without_labels())
