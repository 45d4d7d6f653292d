"""A model file, and beside it the companion file: what is a patient's, readable by its owner alone."""

import os
import secrets
import warnings
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import torch

from metamed.core.output import PathLike, PrivateModelWarning, replacing_all
from metamed.storage.file import Stored, kind_of, prefixed, read, serialised, under
from metamed.storage.provenance import folder_beside, read_fingerprints, restored_fingerprints, stored_fingerprints
from tasksets.common.errors import InputError
from tasksets.fingerprints import Fingerprints

_PRIVATE = ("support.", "fingerprints.")  # The values that go into the companion file.


def companion_of(path: PathLike) -> Path:
    return Path(f"{Path(path).resolve() if Path(path).is_symlink() else path}.private")


def write_model(path: PathLike, model: Stored, seen: Fingerprints, reasons: Sequence[str] = ()) -> None:
    """Write a model's two files, whole or not at all.

    Args:
        seen: The data that the model has seen. The model file gets a coarse summary of it.
        reasons: Why the model file itself holds a patient's data. With any, it is its owner's alone too.
    """
    companion, tie = companion_of(path), {"companion": secrets.token_hex(8)}
    if companion.exists() and kind_of(companion) != "companion":
        raise InputError(f"{companion} is in the way of the model's companion file. Move it, or choose another name.")
    values = model.values | prefixed("fingerprints.", stored_fingerprints(seen))
    private = {name: value for name, value in values.items() if name.startswith(_PRIVATE)}
    public = {name: value for name, value in values.items() if name not in private} | {"private": list(reasons)}
    public["date"] = date.today().isoformat()
    public |= {f"seen.{number}": torch.from_numpy(bits) for number, bits in enumerate(seen.summarised())}
    with replacing_all([companion, path], [companion, *[path] * bool(reasons)]) as scratches:
        scratches[0].write_bytes(serialised(Stored("companion", private | tie)))
        scratches[1].write_bytes(serialised(Stored(model.kind, public | tie)))
    if reasons:
        warnings.warn(f"{path} is readable by its owner alone, since {reasons[0]}.", PrivateModelWarning, stacklevel=3)


def read_model(path: PathLike) -> Stored:
    """A model file's values, and its companion's if that is there for this user to read."""
    model, companion = read(path), companion_of(path)
    if model.kind not in ("learner", "predictor", "encoder"):
        raise InputError(f"{path} is a {model.kind} file, not a model. Name what train or adapt wrote.")
    own = read(companion).values if os.access(companion, os.R_OK) else {}
    if own.get("companion") == model.values.get("companion"):
        model.values |= own
    return model


def seen_by(model: Stored, path: PathLike, run: PathLike | None, run_id: str | None) -> tuple[Fingerprints, Any]:
    """The data that a model has seen: from its companion, or else from its run folder, or else as its summary.

    The second result is what a run folder of format 1 knows of a predictor's examples, if anything.
    """
    values = under("fingerprints.", model.values) or read_fingerprints(run or folder_beside(path), run_id)
    if values:
        return restored_fingerprints(values), values.get("ties")
    return Fingerprints(complete=False, summaries=tuple(bits.numpy() for bits in model.under("seen.").values())), None
