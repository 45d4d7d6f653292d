"""Fingerprints of the data that a model has seen, as a companion file or a run folder keeps them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from metamed.core.output import PathLike, private_folder
from metamed.storage.file import Stored, read, under, write
from metamed.storage.migrations.values import Values
from tasksets.fingerprints import Fingerprints, Summary


def folder_beside(model_file: PathLike) -> Path:
    """Where the command line keeps a model file's run."""
    return Path(model_file).with_suffix(".run")


def stored_fingerprints(seen: Fingerprints) -> Values:
    values = {"hashes": torch.tensor(seen.hashes), "complete": seen.complete, "keys": torch.tensor(seen.keys)}
    return values | stored_summaries("summary", seen.summaries)


def stored_summaries(name: str, summaries: Iterable[Summary]) -> Values:
    return {f"{name}.{number}": torch.from_numpy(bits) for number, bits in enumerate(summaries)}


def save_fingerprints(folder: PathLike, run_id: str, seen: Fingerprints) -> None:
    """Keep them in a run folder, under an id that the model's file holds too."""
    write(_file(private_folder(folder), run_id), Stored("fingerprints", stored_fingerprints(seen)))


def seen_by(model: Stored, folder: PathLike, run_id: str | None) -> tuple[Fingerprints, Any]:
    """The data that a model has seen: from its companion, or else from its run folder, or else as its summary.

    The second result is what a run folder of format 1 knows of a predictor's examples, if anything.
    """
    values = model.under("fingerprints.")
    if not values and run_id and os.access(file := _file(folder, run_id), os.R_OK):
        values = read(file).values
    summaries = tuple(bits.numpy() for bits in (under("summary.", values) if values else model.under("seen.")).values())
    if not values:
        return Fingerprints(complete=False, summaries=summaries), None
    keys = values.get("keys", values["hashes"][:0])  # A run folder of format 1 has none.
    return Fingerprints(values["hashes"].numpy(), values["complete"], keys.numpy(), summaries), values.get("ties")


def _file(folder: PathLike, run_id: str) -> Path:
    return Path(folder) / f"fingerprints-{run_id}.safetensors"
