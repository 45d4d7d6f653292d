"""Inputs that are already arrays: in memory, or behind a torch Dataset."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.inputs.base import SCHEMAS, JoinedPictures, PictureSource, Rows, Schema, Source


def as_array(value: Any) -> np.ndarray:
    """A NumPy array from an array, a tensor on any device, a PIL picture or nested lists."""
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except ValueError as error:
        raise InputError("The items of a list differ in shape, so they make no array. Give all one shape.") from error


def channels_last(batch: np.ndarray) -> np.ndarray:
    """`[n, H, W]`, `[n, C, H, W]` or `[n, H, W, C]` as `[n, H, W, C]`. The shorter end is the channels."""
    if batch.ndim == 3:
        return batch[..., None]
    if batch.ndim != 4:
        raise InputError(
            f"Each input has the shape {batch.shape[1:]}, which is no picture. "
            "Give [height, width] with channels first or last, or choose an encoder for this input."
        )
    return np.moveaxis(batch, 1, -1) if batch.shape[1] < batch.shape[3] else batch


def checked(batch: np.ndarray, first: int = 0) -> np.ndarray:
    """The batch, if its numbers are finite. In a vector NaN is a missing value, which the table encoder allows for."""
    if len(broken := np.argwhere(~np.isfinite(batch) if batch.ndim > 2 else np.isinf(batch))):
        raise InputError(f"Input {first + broken[0, 0]} holds a value that is not finite. Mend it or leave it out.")
    return batch


@lru_cache(maxsize=64)
def _heading(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Cached, since naming a dtype takes longer than hashing a short row."""
    return f"{dtype}{shape}".encode()


class ArraySource(PictureSource):
    """Arrays of any shape. Picture encoders read them as pictures; other networks get them as they are."""

    kind = "array"

    @abstractmethod
    def stack(self, rows: Rows) -> np.ndarray:
        """The inputs as stored, `[len(rows), ...]`."""

    def load(self, row: int) -> np.ndarray:
        return self.stack(np.array([row]))[0]

    @cached_property
    def schema(self) -> Schema:
        return SCHEMAS[self.kind](list(self.load(0).shape) if len(self) else [])

    def batch(self, rows: Rows) -> NDArray[np.float32]:
        """With their values as given, but for pictures of bytes, which become 0 to 1."""
        stored = self.stack(rows)
        return np.divide(stored, 255 if stored.dtype == np.uint8 and stored.ndim > 2 else 1, dtype=np.float32)

    def concatenate(self, sources: Sequence[Any]) -> Source:
        if all(isinstance(source, ArraySource) for source in sources):
            firsts = [source.load(0) for source in sources if len(source)]
            # Stacking bytes with floats would change what their values mean.
            if len({(first.shape, first.dtype) for first in firsts}) <= 1:
                return JoinedArrays(sources)
        return super().concatenate(sources)

    def keys(self, rows: Rows) -> list[str]:
        inputs = (self.load(row)[None] for row in rows)
        return [digest_of(_heading(x.dtype, x.shape) + x.tobytes()) for x in inputs]

    def frames(self, row: int, window: str | None = None) -> NDArray[np.float32]:
        stored = self.stack(np.array([row]))
        if window is not None:
            raise InputError(f'window="{window}" needs CT files: an array does not say what its units are.')
        # Four axes a sample are a volume's slices, each with its channels.
        frames = channels_last(stored[0] if stored.ndim == 5 else stored).astype(np.float32)
        if stored.dtype == np.uint8:
            return np.divide(frames, 255, dtype=np.float32)
        low, high = frames.min(), frames.max()
        return frames if low >= 0 and high <= 1 else (frames - low) / ((high - low) or 1)


@dataclass(eq=False, repr=False)
class Arrays(ArraySource):
    """One array whose first axis is the samples."""

    array: np.ndarray

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Rows) -> "Arrays":
        return Arrays(self.array[rows])

    def stack(self, rows: Rows) -> np.ndarray:
        return self.array[rows]

    def identities(self, rows: Rows) -> list[str | None]:
        coded = self.array.ndim <= 2 and self.array[:1].size < 32 and not np.nan_to_num(self.array[rows] % 1).any()
        # Short vectors of whole numbers are codes and counts, which two patients may well share.
        return [None] * len(rows) if coded else super().identities(rows)


@dataclass(eq=False, repr=False)
class DatasetItems(ArraySource):
    """The first halves of a torch Dataset's pairs, loaded when asked for."""

    dataset: Any
    indices: Rows

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, rows: Rows) -> "DatasetItems":
        return DatasetItems(self.dataset, self.indices[rows])

    @property
    def may_draw(self) -> bool:
        return not isinstance(self.dataset, list)

    def load(self, row: int) -> np.ndarray:
        """The same each time, even under a random transform, so that its key knows it again."""
        with _fixed_randomness() if self.may_draw else nullcontext():
            return super().load(row)

    def stack(self, rows: Rows) -> np.ndarray:
        items = [as_array(self.dataset[int(index)][0]) for index in self.indices[rows]]
        if len(shapes := {item.shape for item in items}) > 1:
            raise InputError(f"The Dataset's inputs differ in shape: {sorted(shapes)[:3]}. Resize them in the Dataset.")
        return np.stack(items)


@contextmanager
def _fixed_randomness() -> Iterator[None]:
    """Seed the global generators that a Dataset may draw from, and put them back afterwards."""
    import torch

    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                seed(0)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class JoinedArrays(JoinedPictures, ArraySource):
    """Arrays of one shape, which stay arrays."""

    def load(self, row: int) -> np.ndarray:
        number, place = self.places[row]
        return self.sources[number].load(place)

    def stack(self, rows: Rows) -> np.ndarray:
        return np.stack(self._gather(rows, lambda source, places: source.stack(places)))
