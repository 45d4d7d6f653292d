"""A run folder: the log, and the checkpoint to resume from."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from metamed import distributed, storage
from metamed.output import PathLike, replacing
from metamed.provenance import private_folder
from tasksets.errors import InputError


def ended_mark(folder: PathLike) -> Path:
    """While this file exists, the run has nothing to resume. The next one starts anew, since code may have changed."""
    return Path(folder) / "ended"


class Run:
    """`signature` is a digest of the data and the settings. Only a run with the same one is resumed.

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
        try:
            return FileLock(private_folder(self.folder) / "lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"Another run is using {self.folder}. Wait for it, or choose another output.") from error

    def end(self) -> None:
        if self.writes:
            ended_mark(self.folder).touch()

    def resume(self) -> storage.Stored | None:
        """The last checkpoint of an unfinished run, to which the log is cut back."""
        values = distributed.from_first(self._read() if self.writes else {})
        return storage.Stored("checkpoint", values) if values else None

    def _read(self) -> dict[str, Any]:
        if ended_mark(self.folder).exists():
            self._checkpoint.unlink(missing_ok=True)
            ended_mark(self.folder).unlink()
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
