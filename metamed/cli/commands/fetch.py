import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metamed.cli.app import app


@app.command()
def fetch(
    folder: Annotated[Path, Argument(help="The folder to fill.")],
    model: Annotated[
        list[str] | None,
        Option(help="pictures (the default), notes, questions, a timm name or HUB/NAME[@REVISION]. May be repeated."),
    ] = None,
) -> None:
    """Download pretrained weights into a folder, to carry to a machine with no network."""
    from metamed.backbones.origins import DEFAULT_MODEL, Origin
    from metamed.backbones.published import CONFIG, WEIGHTS, fetch, processor_file
    from metamed.backbones.sentences import DEFAULT_SENTENCES, FILES, published_rules

    for word in model or ["pictures"]:
        name = {"pictures": DEFAULT_MODEL, "notes": DEFAULT_SENTENCES, "questions": DEFAULT_SENTENCES}.get(word, word)
        repository = Origin.of(name).repository
        get, files = partial(fetch, repository, folder=folder), [WEIGHTS]
        if "/" in name.partition("@")[0]:  # Its configuration says what else it needs.
            config = json.loads(get(CONFIG).read_text("utf-8"))
            if config.get("model_type") == "bert":
                files += FILES
                published_rules(get)  # It fetches the files that give the pooling and the prefix, if there are any.
            elif "architecture" not in config:
                print(f"Saved {processor_file(get)}.")
        for file in dict.fromkeys(files):
            print(f"Saved {get(file)}.")
    print("Copy the folder to the other machine, and set METAMED_WEIGHTS to it there.")
