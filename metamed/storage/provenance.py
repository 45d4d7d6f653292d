"""Fingerprints of the data that a model has seen, kept in a folder of their own since they must not travel with it."""

from pathlib import Path
from typing import Any

import torch

from metamed import storage
from metamed.core.output import PathLike
from tasksets.common.errors import InputError
from tasksets.fingerprints import Fingerprints


def folder_beside(model_file: PathLike) -> Path:
    """Where the command line keeps a model file's run."""
    return Path(model_file).with_suffix(".run")


def private_folder(folder: PathLike) -> Path:
    try:
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The run folder {folder} cannot be made: {error.strerror}. Choose another.") from error
    return Path(folder)


def save_fingerprints(folder: PathLike, model: str, seen: Fingerprints, ties: Any = None) -> None:
    """`model` is an id that the model's file holds too. `ties` are those of a predictor's `Support`."""
    values = {"hashes": torch.tensor(seen.hashes), "complete": seen.complete, "ties": ties}
    storage.write(_file(private_folder(folder), model), storage.Stored("fingerprints", values))


def load_fingerprints(folder: PathLike, model: str | None) -> tuple[Fingerprints, Any]:
    if not model or not _file(folder, model).is_file():
        return Fingerprints(complete=False), None
    values = storage.read(_file(folder, model)).values
    return Fingerprints(values["hashes"].numpy(), values["complete"]), values["ties"]


def _file(folder: PathLike, model: str) -> Path:
    return Path(folder) / f"fingerprints-{model}.safetensors"
