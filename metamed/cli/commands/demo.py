from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from metamed.cli.app import app
from metamed.cli.options import Device, Seed, refuse


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder to work in.")] = Path("metamed-demo"),
    steps: Annotated[int, Option(help="Training steps.")] = 500,
    serve: Annotated[bool, Option("--serve", help="Then serve the predictor, with a pool to label.")] = False,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="For --serve. 0 takes any that is free. Default: 8000.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """The whole job on built-in synthetic pictures. It downloads nothing."""
    from metamed.cli import serving
    from metamed.cli.demo import PREDICTOR, run_demo, sample_pictures

    if not serve:
        refuse("is the server's", "Give --serve too", port=port is not None)
    with serving.listening("127.0.0.1", 8000 if port is None else port) if serve else nullcontext() as socket:
        predictor, others = run_demo(out, steps, seed, device)
        if socket:
            print("\n5. Serving it. Try one of the page's pictures, or label some.")
            samples = sample_pictures(others, out)
            serving.serve(predictor, out / PREDICTOR, socket, others.without_labels(), samples=samples)
