"""Published models' files: from a folder that was carried in, or from the Hugging Face hub, downloaded once."""

import os
import shutil
from pathlib import Path

from metamed.core.output import PathLike, replacing
from tasksets.common.errors import InputError

WEIGHTS, CONFIG, PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"


def published_file(repository: str, name: str = WEIGHTS) -> Path:
    """With `$METAMED_WEIGHTS` set, that folder is the only place that is tried."""
    if not (folder := os.environ.get("METAMED_WEIGHTS")):
        return _downloaded(repository, name)
    if not (file := Path(folder, repository, name).expanduser()).is_file():
        raise InputError(
            f'METAMED_WEIGHTS is set, so nothing is downloaded, and there is no file "{file}". '
            f"On a machine with a network, run metamed fetch FOLDER --model {repository}, and copy that folder here."
        )
    return file


def fetch(repository: str, name: str, folder: PathLike) -> Path:
    """Copy a file to where `published_file` looks for it under `folder`."""
    source, file = _downloaded(repository, name), Path(folder, repository, name)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{file.parent} cannot be made: {error.strerror}. Choose another folder.") from error
    with replacing(file) as scratch:
        shutil.copyfile(source, scratch)
    return file


def local_weights(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path.")
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path} is not a .safetensors file, and other formats can run code when opened. "
            "Convert it with safetensors.torch.save_file."
        )
    return path


def _downloaded(repository: str, name: str) -> Path:
    """The libraries' own loading would contact the hub every time."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

    try:
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except GatedRepoError as error:
        raise InputError(
            f'"{repository}" is gated: its authors decide who may download it. Ask for access at '
            f"https://huggingface.co/{repository}, and once it is granted, run hf auth login or set HF_TOKEN."
        ) from error
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise InputError(
                f'"{repository}" has no {name}. Weights in other formats can run code when opened, so they are not '
                "read. Build the model yourself, and give the module."
            ) from error
        raise InputError(
            f'"{repository}" is not on this machine, and its {name} could not be downloaded ({type(error).__name__}). '
            f"Check the name. With no network here, run metamed fetch FOLDER --model {repository} elsewhere, copy "
            "that folder here, and set METAMED_WEIGHTS to it."
        ) from error
