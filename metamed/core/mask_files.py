"""Saving a predicted mask."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from metamed.core.output import PathLike, replacing_all
from tasksets.common.errors import InputError
from tasksets.scans.dicom import segmentations
from tasksets.scans.geometry import Volume


def write_mask(mask: Any, path: PathLike, organs: Mapping[int, str] | None = None) -> None:
    """Save a predicted mask: a `Volume` as `.nii.gz` or `.nii` on its input's grid, an array as `.png` or `.tif`.

    The mask of a DICOM series may be saved as `.dcm` too. That is a DICOM SEG, which names the patient as the series
    does, and so is readable by its owner alone.

    Args:
        organs: The name of each of the mask's values. Only a DICOM SEG keeps them.
    """
    values = mask.array if isinstance(mask, Volume) else np.asarray(mask)
    if values.min() < 0 or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError(f"{path} would be a mask, and these values are not whole numbers from 0. Threshold them.")
    highest = int(values.max())
    of_picture = (".png", ".tif") if values.ndim == 2 and highest < 2**24 else (".tif",)
    suffixes = (".nii.gz", ".nii", ".dcm") if isinstance(mask, Volume) else of_picture
    if not str(path).endswith(suffixes):
        raise InputError(f"This mask is saved as {' or '.join(suffixes)}, and {path} is not so named. Rename it.")
    values = values.astype(next(kind for kind in ("u1", "u2", "i4", "i8") if highest <= np.iinfo(kind).max))
    is_dicom = str(path).endswith(".dcm")
    with replacing_all([path], private=[path] * is_dicom) as (scratch,):
        if is_dicom:
            segmentations.of_mask(replace(mask, array=values), organs or {}, version("metamed")).save_as(scratch)
        elif isinstance(mask, Volume):
            replace(mask, array=values).as_nifti().to_filename(scratch)
        else:
            _write_picture(values, scratch)


def _write_picture(values: np.ndarray, file: Path) -> None:
    import tifffile

    if coloured := 2**16 <= values.max() < 2**24:  # The examples' masks were in colours.
        values = (values[..., None] >> np.array([16, 8, 0])).astype(np.uint8)
    if file.suffix == ".png":
        Image.fromarray(values).save(file)
    else:
        axes = ("ZYXS" if coloured else "ZYX")[-values.ndim :]
        tifffile.imwrite(file, values, photometric="rgb" if coloured else "minisblack", metadata={"axes": axes})
