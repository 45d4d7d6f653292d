"""A run folder: the log, the checkpoint to resume from, and fingerprints of the training data."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from metamed import storage
from metamed.output import PathLike, replacing
from tasksets.errors import InputError
from tasksets.fingerprints import Fingerprints


def folder_beside(model_file: PathLike) -> Path:
    """Where the command line keeps a model file's run."""
    return Path(model_file).with_suffix(".run")


class Run:
    """`signature` is a digest of the data and the settings. Only a run with the same one is resumed."""

    def __init__(self, folder: PathLike, signature: str) -> None:
        self.folder, self.signature = Path(folder), signature
        self._checkpoint, self._log = self.folder / "checkpoint.safetensors", self.folder / "log.jsonl"
        self._fingerprints = self.folder / f"fingerprints-{signature}.safetensors"

    @contextmanager
    def claimed(self) -> Iterator["Run"]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            claim = FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.folder}. Wait for it, or choose another output.") from error
        except OSError as error:
            raise InputError(f"The run folder {self.folder} cannot be made: {error.strerror}.") from error
        with claim:
            yield self

    def resume(self) -> storage.Stored | None:
        """The last checkpoint, if it is this run's. The log is cut back to it."""
        stored = storage.read(self._checkpoint) if self._checkpoint.exists() else None
        if stored and stored.values["signature"] != self.signature:
            if not stored.values["finished"]:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other data or settings. "
                    "Repeat those to resume it, or delete the folder to start anew."
                )
            self._checkpoint.unlink()
            stored = None
        lines = self._log.read_text("utf-8").splitlines(keepends=True) if stored and self._log.exists() else []
        with replacing(self._log) as scratch:
            scratch.write_text("".join(lines[: stored.values["step"] + 1 if stored else 0]), "utf-8")
        return stored

    def save(self, values: dict[str, Any], entries: list[dict[str, float]]) -> None:
        """Add to the log, which has a line a step, and then checkpoint."""
        try:
            with self._log.open("a", encoding="utf-8") as log:
                log.writelines(json.dumps(entry) + "\n" for entry in entries)
        except OSError as error:
            raise InputError(f"{self._log} cannot be written: {error.strerror}. Mend that, and resume.") from error
        storage.write(self._checkpoint, storage.Stored("checkpoint", values | {"signature": self.signature}))

    def save_fingerprints(self, fingerprints: Fingerprints) -> None:
        storage.write(self._fingerprints, storage.Stored("fingerprints", {"hashes": torch.tensor(fingerprints.hashes)}))

    def fingerprints(self) -> Fingerprints | None:
        if not self._fingerprints.is_file():
            return None
        return Fingerprints(storage.read(self._fingerprints).values["hashes"].numpy())
