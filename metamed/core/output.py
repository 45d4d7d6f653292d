"""Writing a file whole or not at all."""

import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tasksets.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


class PrivateModelWarning(UserWarning):
    """A model file holds a patient's data, so it was saved for its owner alone."""


def warn_if_private(path: PathLike, reasons: Sequence[str]) -> None:
    if reasons:
        warnings.warn(f"{path} is readable by its owner alone, since {reasons[0]}.", PrivateModelWarning, stacklevel=4)


def check_writable(path: PathLike) -> Path:
    """Refuse, before any long work, a file that could not be written afterwards."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file to write.")
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"{file} cannot be written: its folder does not exist or is read-only. Choose another.")
    return file


def write_file(path: PathLike, content: str | bytes, private: bool = False) -> None:
    """Write a file whole or not at all, as `replacing_all` does. Text is written as UTF-8."""
    with replacing_all([path], [path] * private) as (scratch,):
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing_all(paths: Sequence[PathLike], private: Sequence[PathLike] = ()) -> Iterator[list[Path]]:
    """Scratch files that take the places of `paths`, once all are on the disk. A link is followed.

    A file keeps the permissions and the group of the one that it replaces. Those in `private` are their owner's alone.
    """
    files = [check_writable(os.path.realpath(path)) for path in paths]
    file = files[-1]
    try:
        with ExitStack() as stack:
            folders = (stack.enter_context(TemporaryDirectory(prefix=".writing-", dir=file.parent)) for file in files)
            yield (scratches := [Path(folder, file.name) for folder, file in zip(folders, files, strict=True)])
            for path, file, scratch in zip(paths, files, scratches, strict=True):
                with scratch.open("r+b") as written:
                    os.fsync(written.fileno())
                if file.exists():
                    _inherit_access(file, scratch)
                if path in private:
                    scratch.chmod(scratch.stat().st_mode & 0o600)
            for file, scratch in zip(files, scratches, strict=True):
                scratch.replace(file)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}. Any earlier file is kept.") from error


def _inherit_access(old: Path, new: Path) -> None:
    shutil.copymode(old, new)
    if (group := old.stat().st_gid) != new.stat().st_gid:
        try:
            shutil.chown(new, group=group)
        except PermissionError:  # The group's rights must not pass to another group.
            new.chmod(new.stat().st_mode & ~0o070)


def private_folder(folder: PathLike) -> Path:
    """Make a folder that only its owner may enter, unless it exists."""
    try:
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be made: {error.strerror}. Choose another.") from error
    return Path(folder)


def csv_text(frame: "pd.DataFrame") -> str:
    """Users' text stays text: a spreadsheet will not run it as a formula."""
    from tasksets.sheets.sheet import as_text

    return frame.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def write_csv(frame: "pd.DataFrame", path: PathLike, private: bool = False) -> None:
    write_file(path, csv_text(frame), private)
