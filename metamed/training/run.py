"""A run folder: one log, and for each stage a checkpoint to resume from."""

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
from metamed.core.modules import Component, checksum, outside_frozen
from metamed.core.output import PathLike, private_folder
from metamed.core.randomness import seeded
from tasksets.cohort import Cohort
from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError

_ENDED = "ended"  # While this file exists, the next run starts anew, since code may have changed.
_OURS = "metamed-run"  # Marks a folder whose log may be replaced.


def signature_of(module: nn.Module, settings: object, *cohorts: Cohort) -> str:
    """A digest of the settings, weights and data that a run's result depends on.

    It leaves out what the same call may draw anew: the trainable weights of a user's own module, which the
    checkpoint's replace, and inputs that are changed at random whenever they are read.
    """
    tensors: list[Tensor] = []
    for part in outside_frozen(module):
        tensors += part.parameters(recurse=False)
        if not isinstance(part, Component):  # An encoder's own buffers hold what it has just read of the data.
            tensors += part.buffers(recurse=False)
    redrawn = set(users_parameters(module))
    weights = checksum(each for each in tensors if each not in redrawn)
    return _digest([settings, [each.shape for each in tensors], weights, list(map(_rows, cohorts))])


def users_parameters(module: nn.Module) -> list[nn.Parameter]:
    """The trainable parameters of the plain torch modules that a learner or an encoder was given."""
    given = (each for part in outside_frozen(module) if isinstance(part, Component) for each in part.settings.values())
    networks = (each for each in given if isinstance(each, nn.Module) and not isinstance(each, Component))
    return [each for network in networks for each in network.parameters() if each.requires_grad]


def _rows(cohort: Cohort) -> list[int]:
    """A hash of each row's labels and ids, and of its input unless that changes whenever it is read."""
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
    """Treat a finished run as unfinished while its result is saved, so that it can be resumed if that fails."""
    Path(folder, _ENDED).unlink(missing_ok=True)
    yield
    Path(folder, _ENDED).touch()


class Run:
    """The folder that all stages of one run write to. Only a run with the same `signature` is resumed.

    Of several processes only the first touches the folder, so the others need not see it.
    """

    def __init__(self, folder: PathLike, signature: str) -> None:
        self.folder, self.signature = Path(folder), signature
        self.writes = distributed.rank() == 0
        self._log = self.folder / "log.jsonl"
        self._log_size = 0  # The bytes of the log that the checkpoints so far account for.

    def _checkpoint(self, stage: str) -> Path:
        return self.folder / ("checkpoint.safetensors" if stage == "learner" else f"checkpoint.{stage}.safetensors")

    def _checkpoints(self) -> list[Path]:
        return [*self.folder.glob("checkpoint.safetensors"), *self.folder.glob("checkpoint.*.safetensors")]

    @contextmanager
    def claimed(self) -> Iterator["Run"]:
        """Hold the folder for this run, and mark the run as ended if the block raises no error."""
        with self._lock() if self.writes else nullcontext():
            if self.writes:
                self._clear_or_check()
            distributed.barrier()  # No process starts on long work for a folder that is taken.
            yield self
            distributed.barrier()  # If one of them has failed, the run can still be resumed.
            self.end()

    def _lock(self) -> AbstractContextManager[Any]:
        mark = private_folder(self.folder) / _OURS
        if not mark.exists() and (self._log.exists() or self._checkpoints()):
            raise InputError(f"{self.folder} holds another program's log or checkpoint. Choose another run folder.")
        try:
            mark.touch()
            return FileLock(self.folder / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.folder}. Wait for it, or choose another output.") from error
        except OSError as error:
            raise InputError(f"{self.folder} cannot be written: {error.strerror}. Choose another output.") from error

    def end(self) -> None:
        """Mark the run as not to be resumed."""
        if self.writes:
            (self.folder / _ENDED).touch()

    def _clear_or_check(self) -> None:
        """Delete what holds no unfinished work, and refuse the unfinished work of another run."""
        paths, ended = self._checkpoints(), self.folder / _ENDED
        checkpoints = (storage.read(path).values for path in paths if not ended.exists())
        unfinished = {values["signature"] for values in checkpoints if values["step"]}
        if unfinished - {self.signature}:
            raise self._other_run()
        if not unfinished:
            for path in [*paths, ended]:
                path.unlink(missing_ok=True)

    def _other_run(self) -> InputError:
        return InputError(
            f"{self.folder} holds an unfinished run with other data or settings. "
            "Repeat those to resume it, or delete the folder to start anew."
        )

    def resume(self, stage: str, settings: object) -> storage.Stored | None:
        """Begin a stage, and return its last checkpoint if it has one. That must have been made with these settings."""
        self._settings, path = _digest(settings), self._checkpoint(stage)
        values = distributed.from_first(storage.read(path).values if self.writes and path.exists() else {})
        if not values:
            return None
        if values["settings"] != self._settings:
            raise self._other_run()
        if self.writes:
            print(f"Resuming {self.folder} from step {values['step']} of the {stage} stage.", file=sys.stderr)
        self._log_size = values["log size"]
        return storage.Stored("checkpoint", values)

    def save(self, stage: str, values: dict[str, Any], entries: list[dict[str, Any]]) -> None:
        """Add to the log, which has a line a step, and then write the stage's checkpoint."""
        try:
            with self._log.open("a", encoding="utf-8") as log:
                log.truncate(min(self._log_size, log.tell()))  # Steps after the last checkpoint have been taken again.
                log.writelines(json.dumps(entry) + "\n" for entry in entries)
        except OSError as error:
            raise InputError(f"{self._log} cannot be written: {error.strerror}. Mend that, and resume.") from error
        self._log_size = self._log.stat().st_size
        own = {"signature": self.signature, "settings": self._settings, "log size": self._log_size}
        storage.write(self._checkpoint(stage), storage.Stored("checkpoint", values | own))
