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
from tasksets.scans.geometry import Grid
from tasksets.scans.masks.outlines import Mask, read_outlines
from tasksets.scans.masks.placement import MisfitError, moved, moves

Organ = tuple[int, str]  # Its number in one mask, and its name there.
FIT = "mask fit"  # A column of JSON: each organ's stored value, name and number, and how the mask is moved.
_WHITES = {1: ("", "#010101"), 255: ("", "#ffffff"), 65535: ("",)}  # How programs store a mask of yes and no.


def fit_masks(inputs: Sequence[Location], paths: pd.Series, notes: list[str]) -> dict[str, pd.Series]:
    """Check each input's mask, whose path may be missing. One error names all that are unusable or do not fit.

    Gives the column `FIT`. What was changed is added to `notes`.
    """
    sharpened = []

    def fit(row: int) -> str | None:
        if pd.isna(path := paths.iloc[row]):
            return None
        onto, outlines = layout(inputs[row]), read_outlines(Path(path))
        sharpened.append(outlines.sharpened)
        found: dict[str, Any] = {"organs": [(value, name, value) for value, name in outlines.organs.items()]}
        try:
            by = moves(outlines.grid, onto, cropped=outlines.segmented)
            if outlines.grid.shape != onto.shape or (by != np.eye(4)).any():
                moved(outlines.values, by, onto.shape)
                found |= {"from": _position(outlines.grid), "to": onto.shape, "moves": by.tolist()}
        except MisfitError as error:
            raise InputError(f'The mask "{path}" does not fit "{name_of(inputs[row])}": {error}') from None
        return json.dumps(found)

    table = pd.DataFrame({FIT: for_all(fit, range(len(paths)), "Checking masks")}, paths.index)
    if count := sum(sharpened):
        notes.append(f"{counted(count, 'mask')} with an interpolated edge, which was cut halfway.")
    return {FIT: renumbered(table, {}, notes)}


def renumbered(table: pd.DataFrame, known: Mapping[int, str], notes: list[str]) -> pd.Series:
    """The column `FIT`, with each organ numbered as in `known`, or else as in the first mask that has it."""
    fits = _fits(table)
    masks = [[(number, name) for _, name, number in fit["organs"]] for fit in fits]
    numbers = _numbers([list(known.items()), *masks], notes)
    for fit in fits:
        fit["organs"] = [(value, name, numbers[number, name]) for value, name, number in fit["organs"]]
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
        if fit["from"] != _position(outlines.grid):
            raise InputError(f'The mask "{path}" has changed its shape or place. Read the cohort again.')
        mask = moved(mask, np.array(fit["moves"]), fit["to"])
    if changes := [(value, number) for value, _, number in fit.get("organs", ()) if value != number]:
        old, mask = mask, mask.astype(np.int64 if max(new for _, new in changes) >= 2**31 else mask.dtype)
        for value, number in changes:
            mask[old == value] = number
    mask.flags.writeable = False
    return mask


def _position(mask: Grid) -> list[float]:
    return [*mask.shape, *mask.affine[:3, 3].round(3).tolist()]


def _numbers(masks: list[list[Organ]], notes: list[str]) -> dict[Organ, int]:
    """The new number of each organ of these masks, which is the one that it has in the first mask with it."""
    organs = list(itertools.chain(*masks))
    values = [value for value, _ in organs]
    if max(map(len, masks)) == 1 and all(name in _WHITES.get(value, ()) for value, name in organs):
        if len(codes := sorted(set(values))) > 1:
            notes.append(f"The mask values {' and '.join(map(str, codes))} are taken for one organ, {values[0]}.")
        return dict.fromkeys(organs, values[0])
    by_name: dict[str, int] = {}
    spare = (number for number in itertools.count(1) if number not in values)
    for value, name in organs:
        if name and name not in by_name:
            by_name[name] = next(spare) if value in by_name.values() else value
    count = sum(any(by_name.get(name, value) != value for value, name in mask) for mask in masks)
    if count or any(not name.startswith("#") for name in by_name):
        legend = ", ".join(f'{number} "{name}"' for name, number in by_name.items())
        notes.append(f"The organs are {legend}." + f" {counted(count, 'mask')} renumbered to match." * bool(count))
    return {(value, name): by_name.get(name, value) for value, name in organs}
