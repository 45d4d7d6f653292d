"""Published models' files: from a folder that was carried in, or from the Hugging Face hub, downloaded once."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from metamed.core.output import PathLike, replacing_all
from tasksets.common.errors import InputError

WEIGHTS, CONFIG, PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
# The commits that the documented figures were measured with. They apply where a name gives none after an "@".
_PINNED = {
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


class DownloadError(InputError):
    """A file could not be downloaded, so it is not known whether the hub has it."""


def published_file(repository: str, name: str = WEIGHTS) -> Path:
    """A file of the hub's "owner/name" or "owner/name@revision". If set, `$METAMED_WEIGHTS` alone is tried."""
    if not (folder := os.environ.get("METAMED_WEIGHTS")):
        return _downloaded(repository, name)
    if not (file := Path(folder, repository, name).expanduser()).is_file():
        raise InputError(
            f'METAMED_WEIGHTS is set, so nothing is downloaded, and there is no file "{file}". '
            f"On a machine with a network, run metamed fetch FOLDER --model {repository}, and copy that folder here."
        )
    return file


def local_file(folder: PathLike, name: str) -> Path:
    """A file of a model that was saved in a folder."""
    if not (file := Path(folder, name)).is_file():
        raise InputError(f"{folder} has no {name}. Save the model there, with its image processor or its tokenizer.")
    return file


def processor_file(get: Callable[[str], Path]) -> Path:
    """The file with an image processor's settings, from `get(name)`. Beside a tokenizer, it has another name."""
    try:
        return get(PREPROCESSOR)
    except InputError as error:
        try:
            return get("processor_config.json")
        except InputError:
            raise error from None


def fetch(repository: str, name: str, folder: PathLike) -> Path:
    """Copy a file to where `published_file` looks for it under `folder`."""
    source, file = _downloaded(repository, name), Path(folder, repository, name)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{file.parent} cannot be made: {error.strerror}. Choose another folder.") from error
    with replacing_all([file]) as (scratch,):
        shutil.copyfile(source, scratch)
    return file


def local_weights(path: Path) -> Path:
    """The path, if it is a file of weights that is safe to open."""
    if not path.is_file():
        raise InputError(f"There is no weights file {path}. Check the path.")
    if path.suffix != ".safetensors":
        raise InputError(
            f"{path} is not a .safetensors file, and other formats can run code when opened. "
            "Convert it with safetensors.torch.save_file."
        )
    return path


def _downloaded(repository: str, name: str) -> Path:
    """The file in the hub's local cache. The libraries' own loading would contact the hub every time."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, LocalEntryNotFoundError

    unpinned, _, revision = repository.partition("@")
    revision = revision or _PINNED.get(unpinned, "main")
    try:
        if cached := try_to_load_from_cache(unpinned, name, revision=revision):
            if not isinstance(cached, str):  # The cache remembers that the hub has no such file.
                raise EntryNotFoundError(name)
            return Path(cached)
        return Path(hf_hub_download(unpinned, name, revision=revision))
    except GatedRepoError as error:
        raise InputError(
            f'"{repository}" is gated: its authors decide who may download it. Ask for access at '
            f"https://huggingface.co/{unpinned}, and once it is granted, run hf auth login or set HF_TOKEN."
        ) from error
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise InputError(
                f'"{repository}" has no {name}. Weights in other formats can run code when opened, so they are not '
                "read. Build the model yourself, and give the module."
            ) from error
        raise DownloadError(
            f'"{repository}" is not on this machine, and its {name} could not be downloaded ({type(error).__name__}). '
            f"Check the name. With no network here, run metamed fetch FOLDER --model {repository} elsewhere, copy "
            "that folder here, and set METAMED_WEIGHTS to it."
        ) from error
