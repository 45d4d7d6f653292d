"""The commands that look after downloaded weights and cached features."""

import json
from functools import partial
from pathlib import Path

from typer import Argument, Option

from metamed.cli.app import command
from tasksets.common.errors import InputError, counted


@command
def fetch(
    folder: Path = Argument(help="The folder to fill."),
    model: list[str] | None = Option(
        None, help="pictures (the default), notes, questions, a timm name or HUB/NAME[@REVISION]. May be repeated."
    ),
) -> None:
    """Download pretrained weights into a folder, to carry to a machine with no network."""
    from metamed.backbones.origins import DEFAULT_MODEL, Origin
    from metamed.backbones.published import CONFIG, WEIGHTS, fetch, processor_file
    from metamed.backbones.sentences import DEFAULT_SENTENCES, TOKENIZER, published_rules

    for word in model or ["pictures"]:
        name = {"pictures": DEFAULT_MODEL, "notes": DEFAULT_SENTENCES, "questions": DEFAULT_SENTENCES}.get(word, word)
        get = partial(fetch, Origin.of(name).repository, folder=folder)
        if "/" in name.partition("@")[0]:  # Its configuration says what else it needs.
            config = json.loads(get(CONFIG).read_bytes())
            if config.get("model_type") == "bert":
                get(TOKENIZER)
                published_rules(get)  # It fetches the files that give the pooling and the prefix, if there are any.
            elif "architecture" not in config:
                processor_file(get)
        print(f"Saved {get(WEIGHTS)}.")
    print("Copy the folder to the other machine, and set METAMED_WEIGHTS to it there.")


@command
def cache(
    clear: bool = Option(False, "--clear", help="Erase all that was computed from inputs. Downloads stay."),
) -> None:
    """Where features are cached, and how much room they take."""
    from tasksets.common.cache import DiskCache, cache_folder, size_limit

    try:
        folder = cache_folder()
    except OSError as error:
        raise InputError(f"The cache folder cannot be made: {error}. Set METAMED_CACHE to another.") from error
    print(f"Folder: {folder} (METAMED_CACHE)\nLimit: {size_limit() / 1e9:g} GB a file (METAMED_CACHE_GB)")
    # By name, since METAMED_CACHE may be a folder that holds other programs' databases too.
    for each in map(DiskCache, ("features", "identities")):
        if clear:
            each.clear()
            print(f"{each.name}: cleared")
        else:
            print(f"{each.name}: {counted(len(each), 'entry', 'entries')}, {each.file.stat().st_size / 1e6:,.1f} MB")
    if downloads := [file.stat().st_size for file in folder.glob("datasets/*")]:
        print(f"datasets: {counted(len(downloads), 'download')}, {sum(downloads) / 1e6:,.1f} MB, never cleared")
