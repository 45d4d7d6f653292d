from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli.app import app


@app.command()
def fetch(
    folder: Annotated[Path, Argument(help="The folder to fill.")],
    model: Annotated[
        list[str] | None,
        Option(help="A timm name, a sentence encoder's, or questions. May be repeated. Default: the picture encoder."),
    ] = None,
) -> None:
    """Download pretrained weights into a folder, to carry to a machine with no network."""
    from metamed.encoders import backbones, published, sentences
    from metamed.encoders.pretrained import DEFAULT_MODEL

    for name in model or [DEFAULT_MODEL]:
        name = sentences.DEFAULT_SENTENCES if name == "questions" else name.removeprefix("timm/")
        repository, files = (
            (name, sentences.FILES) if "/" in name else (backbones.repository(name), [published.WEIGHTS])
        )
        for file in files:
            print(f"Saved {published.fetch(repository, file, folder)}.")
    print("Copy the folder to the other machine, and set METAMED_WEIGHTS to it there.")
