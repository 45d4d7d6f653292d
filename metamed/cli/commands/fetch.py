import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli.app import app


@app.command()
def fetch(
    folder: Annotated[Path, Argument(help="The folder to fill.")],
    model: Annotated[
        list[str] | None,
        Option(help="pictures (the default), notes, questions, a timm name or one on the hub. May be repeated."),
    ] = None,
) -> None:
    """Download pretrained weights into a folder, to carry to a machine with no network."""
    from metamed.backbones.origins import DEFAULT_MODEL, Origin
    from metamed.backbones.published import CONFIG, PREPROCESSOR, WEIGHTS, fetch
    from metamed.backbones.sentences import DEFAULT_SENTENCES, FILES

    for word in model or ["pictures"]:
        name = {"pictures": DEFAULT_MODEL, "notes": DEFAULT_SENTENCES, "questions": DEFAULT_SENTENCES}.get(word, word)
        repository = Origin.of(name).repository
        files = [WEIGHTS]
        if "/" in name:  # Its configuration says what else it needs.
            config = json.loads(fetch(repository, CONFIG, folder).read_text("utf-8"))
            files += [] if "architecture" in config else FILES if config.get("model_type") == "bert" else [PREPROCESSOR]
        for file in dict.fromkeys(files):
            print(f"Saved {fetch(repository, file, folder)}.")
    print("Copy the folder to the other machine, and set METAMED_WEIGHTS to it there.")
