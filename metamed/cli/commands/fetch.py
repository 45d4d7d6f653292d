from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli.app import app


@app.command()
def fetch(
    folder: Annotated[Path, Argument(help="The folder to fill.")],
    model: Annotated[
        list[str] | None,
        Option(help="pictures (the default), questions, a timm name or a sentence encoder's. May be repeated."),
    ] = None,
) -> None:
    """Download pretrained weights into a folder, to carry to a machine with no network."""
    from metamed.stems import published, recipes, sentences

    for word in model or ["pictures"]:
        name = {"pictures": recipes.DEFAULT_MODEL, "questions": sentences.DEFAULT_SENTENCES}.get(
            word, word.removeprefix("timm/")
        )
        repository, files = (name, sentences.FILES) if "/" in name else (recipes.repository(name), [published.WEIGHTS])
        for file in files:
            print(f"Saved {published.fetch(repository, file, folder)}.")
    print("Copy the folder to the other machine, and set METAMED_WEIGHTS to it there.")
