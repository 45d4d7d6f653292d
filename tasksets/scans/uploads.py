"""Open files, such as uploads, saved to disk, since decoders need real files."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from tasksets.common.errors import InputError
from tasksets.common.formats import data_files

_LONGEST_NAME = 255  # In bytes.


class Copies:
    """Open files, or files' bytes, saved as `files` in a private folder that is erased once nothing holds this."""

    def __init__(self, uploads: Iterable[IO[bytes] | bytes]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="metamed-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.files = [copy_into(folder, upload) for upload in uploads]


def is_upload(item: Any) -> bool:
    """Whether it is an open file or a file's bytes. A DataFrame may have a column called "read"."""
    return isinstance(item, bytes) or callable(getattr(item, "read", None))


def copy_into(folder: Path, upload: IO[bytes] | bytes) -> Path:
    """Save an open binary file whole, or a file's bytes, in a new folder of its own under `folder`."""
    file = BytesIO(upload) if isinstance(upload, bytes) else upload
    if not isinstance(file.read(0), bytes):
        raise InputError('A file is open as text. Open it with "rb".')
    # Of a name that came with an upload, only what is harmless on any system is kept.
    name = re.sub(r"[^\w.-]", "_", re.split(r"[/\\]", str(getattr(file, "name", "")))[-1])
    # A header finds its data by name, so a name is cut only where a file system could not hold it.
    name = name.encode()[-_LONGEST_NAME:].decode(errors="ignore").strip(".")
    path = Path(tempfile.mkdtemp(dir=folder), name or "upload")
    if getattr(file, "seekable", bool)():
        file.seek(0)
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
    if data_files(path):
        raise InputError(f'"{path.name}" keeps its voxels in another file. Give its path, or save the two as one file.')
    return path


@contextmanager
def without_folders(copies: Iterable[Path]) -> Iterator[None]:
    """Have errors call these copies by their names alone. Their temporary folders mean nothing to the user."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for copy in copies:
            message = message.replace(f"{copy.parent}{os.sep}", "")
        raise InputError(message) from error
