"""A model file, and beside it the companion file: what is a patient's, readable by its owner alone."""

import hashlib
import os
import secrets
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from enum import Enum
from pathlib import Path

from filelock import FileLock

from metamed.core.output import PathLike, PrivateModelWarning, check_writable, replacing_all, warn_if_private
from metamed.storage.file import Stored, header_of, kind_of, prefixed, read, serialised
from metamed.storage.migrations import MODELS
from metamed.storage.provenance import stored_fingerprints, stored_summaries
from tasksets.common.errors import InputError
from tasksets.fingerprints import Fingerprints

_PRIVATE = ("support.", "validation.")  # The values that go into the companion file, beside the fingerprints.


class Companion(Enum):
    """What was found of a model file's companion. Each value is a clause for a message."""

    PRESENT = "its companion file is here"
    ABSENT = "its companion file is not here"
    UNREADABLE = "its companion file may not be read by this user"
    DAMAGED = "its companion file is damaged"
    FOREIGN = "the companion file beside it belongs to another model"


@dataclass
class ModelFile(Stored):
    """A model file's values, with its companion's if that is `PRESENT`. `checksum` is the model file's SHA-256."""

    companion: Companion
    checksum: str


def companion_of(path: PathLike) -> Path:
    return Path(f"{_followed(path)}.private")


def write_model(path: PathLike, model: Stored, seen: Fingerprints, reasons: Sequence[str] = ()) -> None:
    """Write a model's two files. Wherever it is stopped, the old model or the new one is there, with its companion.

    The two files share a random token. An earlier companion is first set aside under its token, where `read_model`
    finds it, and is deleted only once its model has been replaced.

    Args:
        seen: The data that the model has seen. The model file gets a coarse summary of it.
        reasons: Why the model file itself holds a patient's data. With any, it is its owner's alone too.
    """
    companion = companion_of(path)
    tie = {"companion": secrets.token_hex(8)}
    private = {name: value for name, value in model.values.items() if name.startswith(_PRIVATE)}
    public = {name: value for name, value in model.values.items() if name not in private}
    private |= prefixed("fingerprints.", stored_fingerprints(seen)) | tie
    public |= stored_summaries("seen", seen.summarised()) | tie
    public |= {"private": list(reasons), "date": date.today().isoformat()}
    with _one_at_a_time(check_writable(_followed(path))):
        if companion.exists() and kind_of(companion) != "companion":
            raise InputError(f"{companion} is in the way of the model's companion. Move it, or choose another name.")
        replaced = _token(path)
        earlier = _token(companion)
        aside = _aside(path, earlier)
        try:
            with replacing_all([companion, path], [companion, *[path] * bool(reasons)]) as scratches:
                scratches[0].write_bytes(serialised(Stored("companion", private)))
                scratches[1].write_bytes(serialised(Stored(model.kind, public)))
                if earlier:
                    companion.replace(aside)
        except InputError:
            if aside.exists():
                aside.replace(companion)
            raise
        _aside(path, replaced).unlink(missing_ok=True)
    if earlier and earlier != replaced:
        warnings.warn(
            f"{companion} belonged to a model that has been moved or deleted. It is kept as {aside}.",
            PrivateModelWarning,
            stacklevel=3,
        )
    warn_if_private(path, reasons)


def read_model(path: PathLike) -> ModelFile:
    """A model file's values, and its companion's if that can be had. A bad companion is only reported."""
    model = read(path)
    if model.kind not in MODELS:
        raise InputError(f"{path} is a {model.kind} file, not a model. Name what train or adapt wrote.")
    with Path(path).open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    token = model.values.get("companion")
    usual = companion_of(path)
    for companion in usual, *usual.parent.glob(f"*.{token}.private"):
        if token and _token(companion) == token and kind_of(companion) == "companion":
            return ModelFile(model.kind, model.values | read(companion).values, Companion.PRESENT, checksum)
    if not usual.exists():
        state = Companion.ABSENT
    elif not os.access(usual, os.R_OK):
        state = Companion.UNREADABLE
    else:
        state = Companion.FOREIGN if _token(usual) else Companion.DAMAGED
    return ModelFile(model.kind, model.values, state, checksum)


def _followed(path: PathLike) -> Path:
    return Path(path).resolve() if Path(path).is_symlink() else Path(path)


def _token(file: PathLike) -> str:
    """The token that ties a model file to its companion, or "" if this is neither."""
    token = header_of(file).get("values", {}).get("companion", "")
    return token if isinstance(token, str) and token.isalnum() else ""


def _aside(path: PathLike, token: str) -> Path:
    return Path(f"{_followed(path)}.{token}.private")


@contextmanager
def _one_at_a_time(file: Path) -> Iterator[None]:
    """Makes other processes and threads wait to save under this name."""
    lock = file.with_name(f".{file.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file, and deletes this one on release.
                lock.unlink()
