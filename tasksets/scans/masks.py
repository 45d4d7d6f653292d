"""A cohort's masks: each on its input's pixels, with one number for one organ in all of them."""

import itertools
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tasksets.common.errors import InputError, counted
from tasksets.common.faults import decoding, for_all
from tasksets.scans.decode import Location, dicom_headers, is_stack, layout, name_of
from tasksets.scans.dicom import series
from tasksets.scans.geometry import Stored
from tasksets.scans.outlines import Mask, read_outlines
from tasksets.scans.placement import Layout, MisfitError, moved, moves

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["FIT", "Mask", "fit_masks", "mask_in", "read_mask"]

FIT = "mask fit"  # The column for what `fit_masks` finds.
_WHITES = {1: ("", "#010101"), 255: ("", "#ffffff"), 65535: ("",)}  # How programs store a mask of yes and no.


def fit_masks(inputs: Sequence[Location], paths: "pd.Series", notes: list[str]) -> dict[str, "pd.Series"]:
    """Check each input's mask, whose path may be missing. One error names all that are unusable or do not fit.

    Gives the column `FIT`, if any mask has to be moved or renumbered. What was changed is added to `notes`.
    """
    import pandas as pd

    rows = np.flatnonzero(paths.notna())
    found = for_all(lambda row: _examined(inputs[row], Path(paths.iloc[row])), list(rows), "Checking masks")
    numbers, said = _numbers([organs for _, organs, _ in found])
    notes += said
    fits = pd.Series(None, paths.index, "str")
    for row, (fit, _, _), changes in zip(rows, found, numbers, strict=True):
        if fit or changes:
            fits.iloc[row] = json.dumps(fit | {"numbers": list(changes.items())})
    if count := sum(sharpened for _, _, sharpened in found):
        notes.append(f"{counted(count, 'mask')} with an interpolated edge, which was cut halfway.")
    return {FIT: fits} if fits.notna().any() else {}


def mask_in(table: "pd.DataFrame", row: int) -> Mask:
    """The mask of a row of a cohort's table, laid out as `read_frames` lays out its input."""
    fit = table[FIT].iloc[row] if FIT in table else None
    return read_mask(table["label"].iloc[row], fit if isinstance(fit, str) else "{}")


def read_mask(path: str | Path, fit: str = "{}") -> Mask:
    """`[frames, height, width]`, read-only. A colour counts as 0xRRGGBB. `fit` is a cell of the column `FIT`."""
    file = Path(path)
    with decoding(file):
        status = file.stat()
    return _read(file, fit, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=8)
def _read(path: Path, written: str, *_version: int) -> Mask:
    fit, outlines = json.loads(written), read_outlines(path)
    mask = outlines.values
    if "moves" in fit:
        if fit["from"] != _position(outlines.layout):
            raise InputError(f'The mask "{path}" has changed its shape or place. Read the cohort again.')
        mask = moved(mask, np.array(fit["moves"]), tuple(fit["to"]))
    if changes := fit.get("numbers"):
        old, mask = mask, mask.astype(np.int64 if max(new for _, new in changes) >= 2**31 else mask.dtype)
        for value, number in changes:
            mask[old == value] = number
    mask.flags.writeable = False
    return mask


def _examined(location: Location, path: Path) -> tuple[dict[str, Any], dict[int, str], bool]:
    """How a mask is moved, if at all; its organs; and whether its edge was sharpened."""
    onto, outlines, fit = _layout(location), read_outlines(path), {}
    try:
        by = moves(outlines.layout, onto, cropped=outlines.segmented)
        if outlines.layout.shape != onto.shape or (by != np.eye(4)).any():
            moved(outlines.values, by, onto.shape)
            fit = {"from": _position(outlines.layout), "to": onto.shape, "moves": by.tolist()}
    except MisfitError as error:
        raise InputError(f'The mask "{path}" does not fit "{name_of(location)}": {error}') from None
    return fit, outlines.organs, outlines.sharpened


def _position(mask: Layout) -> list[float]:
    return [*mask.shape, *mask.stored.affine[:3, 3].round(3).tolist()]


def _layout(location: Location) -> Layout:
    if headers := dicom_headers(location):
        if is_stack(headers):
            return Layout.of(series.stack(name_of(location), headers).grid)
        return Layout(headers[0].shape, series.as_stored(headers[0]))
    shape, grid = layout(location)
    return Layout.of(grid) if grid else Layout(shape, Stored.flat(shape))


def _numbers(masks: list[dict[int, str]]) -> tuple[list[dict[int, int]], list[str]]:
    """The changes to each mask's values, and notes. An organ keeps the number that it has in the first mask with it."""
    pairs = [pair for organs in masks for pair in organs.items()]
    if all(len(organs) < 2 for organs in masks) and all(name in _WHITES.get(value, ()) for value, name in pairs):
        changes = [{value: pairs[0][0] for value in organs if value != pairs[0][0]} for organs in masks]
        codes = " and ".join(map(str, sorted({value for value, _ in pairs})))
        return changes, [f"The mask values {codes} are taken for one organ, {pairs[0][0]}."] if any(changes) else []
    numbers: dict[str, int] = {}
    used = {value for value, _ in pairs}
    spare = (number for number in itertools.count(1) if number not in used)
    for value, name in pairs:
        if name and name not in numbers:
            numbers[name] = next(spare) if value in numbers.values() else value
    changes = [
        {value: numbers[name] for value, name in organs.items() if numbers.get(name, value) != value}
        for organs in masks
    ]
    legend = ", ".join(f'{number} "{name}"' for name, number in numbers.items())
    renumbered = f" {counted(sum(map(bool, changes)), 'mask')} renumbered to match." if any(changes) else ""
    named = any(not name.startswith("#") for name in numbers)
    return changes, [f"The organs are {legend}.{renumbered}"] if named or renumbered else []
