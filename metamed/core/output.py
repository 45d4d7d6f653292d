"""Writing a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tasksets.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Refuse, before any long work, a file that could not be written afterwards."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file to write.")
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"{file} cannot be written: its folder does not exist or is read-only. Choose another.")
    return file


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once the block has ended well."""
    file = check_writable(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=file.parent) as folder:
            scratch = Path(folder) / file.name
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(file)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}. Any earlier file is kept.") from error


def csv_text(frame: "pd.DataFrame") -> str:
    """Users' text stays text: a spreadsheet will not run it as a formula."""
    from tasksets.sheets.sheet import as_text

    return frame.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def write_csv(frame: "pd.DataFrame", path: PathLike) -> None:
    with replacing(path) as scratch:
        scratch.write_text(csv_text(frame), "utf-8")


def write_mask(mask: Any, path: PathLike) -> None:
    """Save a predicted mask: a `Volume` as `.nii.gz` or `.nii` on its input's grid, an array as `.png` or `.tif`."""
    import numpy as np
    from PIL import Image

    from tasksets.scans.geometry import Volume

    values = mask.array if isinstance(mask, Volume) else np.asarray(mask)
    suffixes = (".nii.gz", ".nii") if isinstance(mask, Volume) else (".png", ".tif")[values.ndim > 2 :]
    if not str(path).endswith(suffixes):
        raise InputError(f"This mask is saved as {' or '.join(suffixes)}, and {path} is neither. Rename it.")
    values = values.astype(np.uint8 if values.max() < 2**8 else np.uint16 if values.max() < 2**16 else np.int32)
    with replacing(path) as scratch:
        if isinstance(mask, Volume):
            replace(mask, array=values).as_nifti().to_filename(scratch)
            return
        if values.dtype == np.int32:  # The examples' masks were in colours.
            values = (values[..., None] >> np.array([16, 8, 0])).astype(np.uint8)
        first, *others = map(Image.fromarray, values if np.ndim(mask) > 2 else [values])
        first.save(scratch, save_all=bool(others), append_images=others)
