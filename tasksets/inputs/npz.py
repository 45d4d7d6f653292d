"""NumPy archives of pictures and labels, as MedMNIST publishes them."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.limits import check_file_size
from tasksets.common.options import Options
from tasksets.common.text import as_strings
from tasksets.inputs.arrays import Arrays
from tasksets.inputs.base import Draft
from tasksets.sheets.columns import Roles

# The largest MedMNIST set, PathMNIST at 224 pixels, unpacks to 16 GB.
MOST_UNPACKED_BYTES = 2**35
_SPLITS = ("train", "val", "test")


def read_npz(path: Path, options: Options, classes: Sequence[str] | None = None) -> Draft:
    """`images` and `labels`, perhaps for each of `train_`, `val_` and `test_`. `classes` names integer labels.

    Any other array with a value for each picture becomes a column.
    """
    arrays = _load(path)
    if classes is None and "classes" in arrays:
        classes = arrays.pop("classes").astype(str).tolist()
    parts = [part for part in _SPLITS if f"{part}_images" in arrays]
    if parts and "images" not in arrays:
        arrays = _stacked(path, arrays, parts)
    if "images" not in arrays:
        raise InputError(f'"{path}" holds {listed(arrays)}. It needs "images" or "train_images", and "labels" alike.')
    images, labels = arrays.pop("images"), arrays.pop("labels", None)
    if (
        images.ndim < 2
        or images.dtype.kind not in "biuf"
        or (images.dtype.kind == "f" and not np.isfinite(images).all())
    ):
        raise InputError(f'The images of "{path}" must be an array of finite numbers, a sample a row.')
    if images.ndim == 4 and min(images.shape[1], images.shape[3]) > 4:
        images = images[..., None]  # Volumes, and not pictures with dozens of channels.
    columns = {name: array.reshape(-1) for name, array in arrays.items() if array.size == len(images)}
    table = pd.DataFrame(columns, index=range(len(images)))
    roles = Roles(table, f'"{path}"', options)
    for role in ("patient", "site", "group"):
        if options[role] is None:
            roles.settle(role)
    draft = Draft(Arrays(images), table, f'"{path}"', roles.taken)
    if labels is not None:
        draft.found["label"] = _labels(path, labels, len(images), classes)
        draft.named_labels = classes is not None or labels.dtype.kind in "US"
        draft.label_type = "multilabel" if labels.size > len(images) and (labels.sum(axis=1) != 1).any() else None
    return draft


def _load(path: Path) -> dict[str, np.ndarray]:
    check_file_size(path, MOST_UNPACKED_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked <= MOST_UNPACKED_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return {name: np.asarray(array) for name, array in arrays.items()}
    except (OSError, EOFError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f'"{path}" cannot be read as an .npz archive ({error}). Save it again, with numbers or text alone.'
        ) from error
    raise InputError(f'"{path}" unpacks to {unpacked:,} bytes, and the limit is {MOST_UNPACKED_BYTES:,}. Split it.')


def _stacked(path: Path, arrays: dict[str, np.ndarray], parts: list[str]) -> dict[str, np.ndarray]:
    """The parts' arrays end to end, under their names without a prefix; and `split`, which names each row's part."""
    counts = [len(arrays[f"{part}_images"]) for part in parts]
    stacked = {"split": np.repeat(parts, counts)}
    for name in dict.fromkeys(key.partition("_")[2] for key in arrays if key.partition("_")[0] in parts):
        pieces = [arrays.pop(f"{part}_{name}", np.empty(0)) for part in parts]
        if [piece.shape for piece in pieces] != [(count, *pieces[0].shape[1:]) for count in counts]:
            shapes = ", ".join(f"{part}_{name} {piece.shape}" for part, piece in zip(parts, pieces, strict=True))
            raise InputError(
                f'"{path}" has {shapes} for {counts} pictures. Give each part one for each picture, all of one shape.'
            )
        stacked[name] = np.concatenate(pieces)
    return stacked


def _labels(path: Path, labels: np.ndarray, count: int, classes: Sequence[str] | None) -> pd.Series:
    if labels.shape[:1] != (count,) or labels.ndim > 2 or (labels.size > count and not np.isin(labels, (0, 1)).all()):
        raise InputError(f'"{path}" has {count} pictures and labels of shape {labels.shape}. Give one label for each.')
    if labels.size > count:
        if classes is not None and len(classes) != labels.shape[1]:
            raise InputError(f'"{path}" has {labels.shape[1]} columns of labels. Name as many, not {listed(classes)}.')
        names = np.array(classes or range(labels.shape[1]), str)
        return pd.Series(["|".join(names[row > 0]) or "no finding" for row in labels.astype(int)], dtype="str")
    labels = labels.reshape(-1)
    if classes is None or labels.dtype.kind not in "iu":
        return as_strings(pd.Series(labels.astype(str) if labels.dtype.kind == "S" else labels))
    if not np.isin(labels, range(len(classes))).all():
        raise InputError(f'"{path}" names {len(classes)} classes, and has labels outside 0 to {len(classes) - 1}.')
    return pd.Series(np.array(classes)[labels], dtype="str")
