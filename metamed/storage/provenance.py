"""Fingerprints of the data that a model has seen, as a companion file or a run folder keeps them."""

import os
from pathlib import Path
from typing import Any

import torch

from metamed.core.output import PathLike, private_folder
from metamed.storage.file import Stored, read, under, write
from tasksets.fingerprints import Fingerprints


def folder_beside(model_file: PathLike) -> Path:
    """Where the command line keeps a model file's run."""
    return Path(model_file).with_suffix(".run")


def stored_fingerprints(seen: Fingerprints) -> dict[str, Any]:
    summaries = {f"summary.{number}": torch.from_numpy(bits) for number, bits in enumerate(seen.summaries)}
    return {"hashes": torch.tensor(seen.hashes), "complete": seen.complete, "keys": torch.tensor(seen.keys)} | summaries


def restored_fingerprints(values: dict[str, Any]) -> Fingerprints:
    keys = values.get("keys", values["hashes"][:0])  # A run folder of format 1 has none.
    summaries = tuple(bits.numpy() for bits in under("summary.", values).values())
    return Fingerprints(values["hashes"].numpy(), values["complete"], keys.numpy(), summaries)


def save_fingerprints(folder: PathLike, run_id: str, seen: Fingerprints) -> None:
    """Keep them in a run folder, under an id that the model's file holds too."""
    write(_file(private_folder(folder), run_id), Stored("fingerprints", stored_fingerprints(seen)))


def read_fingerprints(folder: PathLike, run_id: str | None) -> dict[str, Any]:
    """What a run folder has under this id; nothing if it is not there for this user to read."""
    return read(_file(folder, run_id)).values if run_id and os.access(_file(folder, run_id), os.R_OK) else {}


def _file(folder: PathLike, run_id: str) -> Path:
    return Path(folder) / f"fingerprints-{run_id}.safetensors"
