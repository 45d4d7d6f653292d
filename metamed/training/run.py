"""A run folder: the log, and the checkpoint to resume from."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from torch import Tensor, nn

from metamed import storage
from metamed.core import distributed
from metamed.core.modules import Component, Frozen, checksum, outside_frozen
from metamed.core.output import PathLike, private_folder, replacing
from metamed.core.randomness import seeded
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError

_ENDED = "ended"  # While this file exists, the next run starts anew, since code may have changed.
_OURS = "metamed-run"  # Marks a folder whose log may be replaced.


def signature_of(module: nn.Module, settings: object, *cohorts: Cohort) -> str:
    """A digest of all that a run's result depends on, less what the same call may draw anew.

    That is the trainable weights of a user's own module, which the checkpoint's replace, and inputs that are changed
    at random whenever they are read.
    """
    parts = [part for part in outside_frozen(module) if not isinstance(part, Frozen)]
    given = (each for part in parts if isinstance(part, Component) for each in part.settings.values())
    own = (each for each in given if isinstance(each, nn.Module) and not isinstance(each, Component))
    redrawn = {id(each) for network in own for each in network.parameters() if each.requires_grad}
    tensors: list[Tensor] = [each for part in parts for each in part.parameters(recurse=False)]
    # An encoder's own buffers hold what it has just read of the data.
    tensors += [each for part in parts if not isinstance(part, Component) for each in part.buffers(recurse=False)]
    weights = [[each.shape for each in tensors], checksum(each for each in tensors if id(each) not in redrawn)]
    return _digest([settings, weights, list(map(_rows, cohorts))])


def _rows(cohort: Cohort) -> list[int]:
    with seeded(0):
        keys = cohort.source.keys(cohort.rows)
    with seeded(0):
        steady = cohort.source.keys(cohort.rows[:64]) == keys[:64]  # A transform may have a generator of its own.
    rows = cohort.table[["label", "patient", "site", "group"]].assign(key=keys if steady else "")
    return pd.util.hash_pandas_object(rows, index=False).tolist()


def _digest(value: object) -> str:
    return digest_of(json.dumps(value, default=int))[:16]


@contextmanager
def reopened(folder: PathLike) -> Iterator[None]:
    """For saving a finished run's result. Should that fail, the run resumes at its last step."""
    Path(folder, _ENDED).unlink(missing_ok=True)
    yield
    Path(folder, _ENDED).touch()


class Run:
    """Only a run with the same `signature` is resumed.

    Of several processes only the first touches the folder, so the others need not see it.
    """

    def __init__(self, folder: PathLike, signature: str) -> None:
        self.folder, self.signature = Path(folder), signature
        self._checkpoint, self._log = self.folder / "checkpoint.safetensors", self.folder / "log.jsonl"
        self.writes = distributed.rank() == 0

    @contextmanager
    def claimed(self) -> Iterator["Run"]:
        with self._lock() if self.writes else nullcontext():
            distributed.gather({})  # No process starts on long work for a folder that is taken.
            yield self
            distributed.gather({})  # If one of them has failed, the run can still be resumed.
            self.end()

    def _lock(self) -> AbstractContextManager[Any]:
        mark = private_folder(self.folder) / _OURS
        if not mark.exists() and (self._log.exists() or self._checkpoint.exists()):
            raise InputError(f"{self.folder} holds another program's log or checkpoint. Choose another run folder.")
        try:
            mark.touch()
            return FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.folder}. Wait for it, or choose another output.") from error
        except OSError as error:
            raise InputError(f"{self.folder} cannot be written: {error.strerror}. Choose another output.") from error

    def end(self) -> None:
        if self.writes:
            (self.folder / _ENDED).touch()

    def resume(self, settings: object) -> storage.Stored | None:
        """The last checkpoint of an unfinished run, to which the log is cut back. `settings` join the signature."""
        self.signature = _digest([self.signature, settings])
        values = distributed.from_first(self._read() if self.writes else {})
        return storage.Stored("checkpoint", values) if values else None

    def _read(self) -> dict[str, Any]:
        if (self.folder / _ENDED).exists():
            self._checkpoint.unlink(missing_ok=True)
            (self.folder / _ENDED).unlink()
        stored = storage.read(self._checkpoint) if self._checkpoint.exists() else None
        step = stored.values["step"] if stored else 0
        if stored and step and stored.values["signature"] != self.signature:
            raise InputError(
                f"{self.folder} holds an unfinished run with other data or settings. "
                "Repeat those to resume it, or delete the folder to start anew."
            )
        lines = self._log.read_text("utf-8").splitlines(keepends=True) if step and self._log.exists() else []
        with replacing(self._log) as scratch:
            scratch.write_text("".join(lines[: step + 1]), "utf-8")
        if step:
            print(f"Resuming {self.folder} from step {step}.", file=sys.stderr)
        return stored.values if stored and step else {}

    def save(self, values: dict[str, Any], entries: list[dict[str, float]]) -> None:
        """Add to the log, which has a line a step, and then checkpoint."""
        try:
            with self._log.open("a", encoding="utf-8") as log:
                log.writelines(json.dumps(entry) + "\n" for entry in entries)
        except OSError as error:
            raise InputError(f"{self._log} cannot be written: {error.strerror}. Mend that, and resume.") from error
        storage.write(self._checkpoint, storage.Stored("checkpoint", values | {"signature": self.signature}))
