"""A cohort's masks: each on its input's pixels, with one number for one organ in all of them."""

import itertools
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tasksets.common.cache import stamp
from tasksets.common.errors import InputError, counted
from tasksets.common.faults import decoding, for_all
from tasksets.scans.decode import Location, layout, name_of
from tasksets.scans.geometry import Geometry
from tasksets.scans.masks.outlines import Mask, read_outlines
from tasksets.scans.masks.placement import MisfitError, moved, moves

FIT = "mask fit"  # A column of JSON: each organ's stored value, name and number, and how the mask is moved.
_WHITES = {1: ("", "#010101"), 255: ("", "#ffffff"), 65535: ("",)}  # How programs store a mask of yes and no.


def fit_masks(inputs: Sequence[Location], paths: pd.Series, notes: list[str]) -> dict[str, pd.Series]:
    """Check each input's mask, whose path may be missing. One error names all that are unusable or do not fit.

    Gives the column `FIT`. What was changed is added to `notes`.
    """
    rows, fits = np.flatnonzero(paths.notna()), np.full(len(paths), None)
    found = for_all(lambda row: _examined(inputs[row], Path(paths.iloc[row])), rows.tolist(), "Checking masks")
    fits[rows] = [json.dumps(fit) for fit, _ in found]
    if count := sum(sharpened for _, sharpened in found):
        notes.append(f"{counted(count, 'mask')} with an interpolated edge, which was cut halfway.")
    return {FIT: renumbered(pd.DataFrame({FIT: fits}, paths.index), {}, notes)}


def renumbered(table: pd.DataFrame, known: Mapping[int, str], notes: list[str]) -> pd.Series:
    """The column `FIT`, with each organ numbered as in `known`, or else as in the first mask that has it."""
    fits = _fits(table)
    masks = [{number: name for _, name, number in fit["organs"]} for fit in fits]
    for fit, changes in zip(fits, _numbers([dict(known), *masks], notes)[1:], strict=True):
        fit["organs"] = [(value, name, changes.get(number, number)) for value, name, number in fit["organs"]]
    return pd.Series(map(json.dumps, fits), table.index, "str")


def organs_in(table: pd.DataFrame) -> dict[int, str]:
    """The number of each organ in a cohort's masks, and its segment's name or its colour, or ""."""
    return dict(sorted((number, name) for fit in _fits(table) for _, name, number in fit["organs"]))


def mask_in(table: pd.DataFrame, row: int) -> Mask:
    """The mask of a row of a cohort's table, laid out as `read_frames` lays out its input."""
    return read_mask(table["label"].iloc[row], table[FIT].iloc[row] if FIT in table else "{}")


def read_mask(path: str | Path, fit: str = "{}") -> Mask:
    """A mask `[frames, height, width]`, read-only. A colour counts as 0xRRGGBB. `fit` is a cell of `FIT`."""
    file = Path(path)
    with decoding(file):
        version = stamp(file)
    return _read(file, fit, version)


def stretched(mask: Mask, shape: Sequence[int]) -> Mask:
    """The mask on another grid over the same field of view, by the nearest voxel."""
    nearest = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(mask.shape, shape, strict=True))
    return mask[np.ix_(*nearest)]


def _fits(table: pd.DataFrame) -> list[dict[str, Any]]:
    cells = table[FIT] if FIT in table else [None] * len(table)
    return [json.loads(cell) if isinstance(cell, str) else {"organs": []} for cell in cells]


@lru_cache(maxsize=8)
def _read(path: Path, written: str, _version: object) -> Mask:
    fit, outlines = json.loads(written), read_outlines(path)
    mask = outlines.values
    if "moves" in fit:
        if fit["from"] != _position(outlines.geometry):
            raise InputError(f'The mask "{path}" has changed its shape or place. Read the cohort again.')
        mask = moved(mask, np.array(fit["moves"]), tuple(fit["to"]))
    if changes := [(value, number) for value, _, number in fit.get("organs", ()) if value != number]:
        old, mask = mask, mask.astype(np.int64 if max(new for _, new in changes) >= 2**31 else mask.dtype)
        for value, number in changes:
            mask[old == value] = number
    mask.flags.writeable = False
    return mask


def _examined(location: Location, path: Path) -> tuple[dict[str, Any], bool]:
    """A mask's cell of `FIT`, and whether its edge was sharpened."""
    onto, outlines = layout(location), read_outlines(path)
    fit: dict[str, Any] = {"organs": [(value, name, value) for value, name in outlines.organs.items()]}
    try:
        by = moves(outlines.geometry, onto, cropped=outlines.segmented)
        if outlines.geometry.shape != onto.shape or (by != np.eye(4)).any():
            moved(outlines.values, by, onto.shape)
            fit |= {"from": _position(outlines.geometry), "to": onto.shape, "moves": by.tolist()}
    except MisfitError as error:
        raise InputError(f'The mask "{path}" does not fit "{name_of(location)}": {error}') from None
    return fit, outlines.sharpened


def _position(mask: Geometry) -> list[float]:
    return [*mask.shape, *mask.stored.affine[:3, 3].round(3).tolist()]


def _numbers(masks: list[dict[int, str]], notes: list[str]) -> list[dict[int, int]]:
    """The changes to each mask's numbers, by which an organ has that of the first mask with it."""
    pairs = [pair for organs in masks for pair in organs.items()]
    if all(len(organs) < 2 for organs in masks) and all(name in _WHITES.get(value, ()) for value, name in pairs):
        changes = [{value: pairs[0][0] for value in organs if value != pairs[0][0]} for organs in masks]
        if any(changes):
            codes = " and ".join(map(str, sorted(dict(pairs))))
            notes.append(f"The mask values {codes} are taken for one organ, {pairs[0][0]}.")
        return changes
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
    if any(changes) or any(not name.startswith("#") for name in numbers):
        legend = ", ".join(f'{number} "{name}"' for name, number in numbers.items())
        count = sum(map(bool, changes))
        notes.append(f"The organs are {legend}." + f" {counted(count, 'mask')} renumbered to match." * bool(count))
    return changes
