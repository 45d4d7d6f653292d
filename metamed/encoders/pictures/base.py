"""What picture encoders share: loading, resizing, views, and the cache."""

import time
from collections import deque
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from metamed.core.modules import device_of
from metamed.encoders.base import Encoder
from metamed.stems.cache import FEATURES
from metamed.stems.workers import across_cores, ahead
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, unknown
from tasksets.common.views import View, apply_views
from tasksets.inputs.arrays import Arrays, ArraySource, channels_last
from tasksets.inputs.base import PictureSource
from tasksets.inputs.files.source import Files
from tasksets.scans.decode import WINDOWS

# On a core, a larger batch is no faster: its tensors outgrow what malloc reuses, and each costs fresh pages.
_PIXELS_ON_A_CORE = 2 * 224**2
_PIXELS_ON_A_GPU = 64 * 224**2
_MOST_FRAMES = 128
_MOST_LOADERS = 4  # Each may hold a whole volume.
_SECONDS_A_WRITE = 1  # Each write waits for the disk.
# Raise this when a reader or `preprocess` changes what a file looks like, so that old features are not used.
_PREPROCESSING = 1


class PictureEncoder(Encoder):
    """An encoder of pictures `[n, channels, size, size]`.

    Args:
        channels: Grey pictures are repeated to fill them, and colour ones averaged to fit one.
        size: By default the first picture's own size, up to `largest_size`.
        window: The named range of Hounsfield units that it sees of a CT, such as "lung".
    """

    largest_size = 84
    peak: Tensor  # The largest magnitude among the first pictures, for a network that takes values as they are.

    def __init__(self, channels: int = 3, size: int | None = None, window: str | None = None) -> None:
        super().__init__()
        if window is not None and window not in WINDOWS:
            raise unknown("CT window", window, WINDOWS)
        self.channels, self.size, self.window = channels, size, window
        self.register_buffer("peak", torch.zeros(()))

    def setup(self, cohort: Cohort) -> None:
        self.note_range(cohort)
        if self.size is None:
            self.size = self.settings["size"] = min(self.largest_size, max(first_frames(cohort).shape[1:3]))

    def note_range(self, cohort: Cohort) -> None:
        if self.keeps_inputs and not self.peak:
            some = cohort.take(np.arange(min(len(cohort), 16)))
            source, peaks = some.source, [1.0]
            if isinstance(source, ArraySource):
                stored = (source.stack(np.array([row])) for row in some.rows)
                peaks = [np.abs(_scaled(each)).max() for each in stored if each.ndim > 2]
            self.peak = self.peak.new_tensor(max(peaks, default=0.0))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        if self.peak and not self.peak / 100 < (peak := inputs.abs().max().item()) < 30 * self.peak and peak:
            raise InputError(
                f"These pictures have values up to {peak:.3g}, and the encoder's had up to {self.peak:.3g}. "
                "Scale them alike. Only files and uint8 arrays are divided by 255."
            )

    def preprocess(self, frames: NDArray[np.float32]) -> Tensor:
        """`[n, H, W, C]` to `[n, channels, size, size]`."""
        pictures = torch.tensor(frames).movedim(-1, 1)
        if self.size and pictures.shape[2:] != (self.size, self.size):
            low, high = pictures.amin((1, 2, 3), keepdim=True), pictures.amax((1, 2, 3), keepdim=True)
            pictures = functional.interpolate(pictures, self.size, mode="bicubic", antialias=True)
            pictures = pictures.clamp(low.clamp(max=0), high.clamp(min=1))
        if pictures.shape[1] == self.channels:
            return pictures
        if 1 not in (pictures.shape[1], self.channels):
            raise InputError(
                f"The pictures have {pictures.shape[1]} channels, and the encoder takes {self.channels}. "
                f'Use encoder="conv4", which takes any number.'
            )
        return pictures.mean(dim=1, keepdim=True).expand(-1, self.channels, -1, -1)

    def stem(self, pictures: Tensor) -> Tensor:
        """The frozen, deterministic stage. Empty unless `stem_key` is set."""
        return pictures

    @property
    def stem_key(self) -> str:
        """Names all that the stem's output depends on, but for the input."""
        return ""

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        self.check_kind(cohort)
        source = cohort.source
        if isinstance(source, Arrays) and not self.stem_key:
            return apply_views(self.preprocess(channels_last(as_floats(source, cohort))), views)
        keys = self._keys(cohort, views or [View()] * len(cohort))
        found = FEATURES.get(keys, on_disk=bool(self.stem_key))
        found |= dict(self._compute(cohort, keys, views, found))
        return torch.stack([found[key] for key in keys])

    def preload(self, cohort: Cohort) -> None:
        if self.stem_key:
            keys = self._keys(cohort, [View()] * len(cohort))
            deque(self._compute(cohort, keys, None, FEATURES.stored(keys)), maxlen=0)

    def _keys(self, cohort: Cohort, views: Sequence[View]) -> list[str]:
        recipe = f"{_PREPROCESSING} {self.stem_key} {self.channels} {self.size} {self.window} {cohort.kind}"
        endings = {view: f" {recipe} {view[:]}" for view in set(views)}
        return [key + endings[view] for key, view in zip(cohort.source.keys(cohort.rows), views, strict=True)]

    def _compute(
        self, cohort: Cohort, keys: list[str], views: Sequence[View] | None, done: Container[str]
    ) -> Iterator[tuple[str, Tensor]]:
        """Encode and cache what is not done. Bad files are named together at the end, so the others' work is kept."""
        source = cohort.source
        assert isinstance(source, PictureSource)
        wanted = {key: (cohort.rows[i], views[i] if views else View()) for i, key in enumerate(keys) if key not in done}
        if not wanted:
            return
        faults: list[str] = []

        def viewed(loaded: Iterable[Tensor | str]) -> Iterator[tuple[str, Tensor]]:
            bar = tqdm(wanted.items(), "Encoding", unit="sample", disable=None, delay=1, leave=False)
            for (key, (_, view)), frames in zip(bar, loaded, strict=True):
                if isinstance(frames, str):
                    faults.append(frames)
                else:
                    yield key, view.apply(frames)  # In this thread, since a view seeds torch's one generator.

        load, rows = partial(self._load, source), [row for row, _ in wanted.values()]
        # One thread cannot keep a GPU fed. A user's Dataset may not bear several.
        prefetches = device_of(self).type == "cuda" and isinstance(source, Files)
        loaders = min(torch.get_num_threads(), _MOST_LOADERS)
        with (
            ahead(load, rows, loaders) if prefetches else nullcontext(map(load, rows)) as loaded,
            closing(self._encoded(viewed(loaded))) as encoded,
        ):
            yield from _cached(encoded, on_disk=bool(self.stem_key))
        if lines := list(dict.fromkeys(faults)):
            raise InputError("\n".join([f"{counted(len(lines), 'input')} cannot be read:"] * (len(lines) > 1) + lines))

    def _load(self, source: PictureSource, row: int) -> Tensor | str:
        """Preprocessed frames, or what is wrong with the file."""
        try:
            frames = self.frames(source, row)
        except InputError as error:
            return str(error)
        if len(frames) > 1 and not self.stem_key:
            raise InputError(
                f'The encoder "{self.name}" takes single pictures, and an input has {len(frames)} frames. '
                "Use the default encoder, which pools over slices."
            )
        return self.preprocess(frames)

    def frames(self, source: PictureSource, row: int) -> NDArray[np.float32]:
        """One input, ready for `preprocess`. A network that trains gets an array's values as they were given."""
        if isinstance(source, ArraySource) and not self.stem_key:
            return channels_last(_scaled(source.stack(np.array([row]))))
        return source.frames(row, self.window)

    def _encoded(self, inputs: Iterable[tuple[str, Tensor]]) -> Generator[tuple[str, Tensor], None, None]:
        """The stem's output for each input's frames. A volume's features are the mean of its slices'."""
        if not self.stem_key:
            yield from ((key, frames[0].contiguous()) for key, frames in inputs)
            return
        device = device_of(self)
        waiting: deque[tuple[str, int]] = deque()

        def slices() -> Iterator[Tensor]:
            for key, frames in inputs:
                waiting.append((key, len(frames)))
                yield from frames

        @torch.no_grad()
        def encode(batch: Tensor) -> Tensor:
            return self.stem(batch.to(device, non_blocking=True)).cpu()

        batches = _batches(slices(), device)
        finished: list[Tensor] = []
        with across_cores(encode, batches) if device.type == "cpu" else ahead(encode, batches, 1) as results:
            for result in results:
                finished.extend(result)
                while waiting and len(finished) >= waiting[0][1]:
                    key, count = waiting.popleft()
                    yield key, torch.stack(finished[:count]).mean(dim=0)
                    del finished[:count]


def _batches(frames: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
    pixels = _PIXELS_ON_A_CORE if device.type == "cpu" else _PIXELS_ON_A_GPU
    for first in frames:
        count = min(max(pixels // first[0].numel(), 1), _MOST_FRAMES)
        batch = torch.stack([first, *islice(frames, count - 1)])
        yield batch.pin_memory() if device.type == "cuda" else batch


def _cached(entries: Iterable[tuple[str, Tensor]], on_disk: bool) -> Iterator[tuple[str, Tensor]]:
    """Pass entries on, and put them into the cache, even those that came just before an error."""
    fresh, written = {}, time.monotonic()
    try:
        for key, value in entries:
            fresh[key] = value
            if time.monotonic() > written + _SECONDS_A_WRITE:
                FEATURES.put(fresh, on_disk)
                fresh, written = {}, time.monotonic()
            yield key, value
    finally:
        FEATURES.put(fresh, on_disk)


def as_floats(source: ArraySource, cohort: Cohort) -> NDArray[np.float32]:
    """The cohort's arrays with their values as given, but for pictures of bytes, which become 0 to 1."""
    return _scaled(source.stack(cohort.rows))


def _scaled(stored: np.ndarray) -> NDArray[np.float32]:
    return np.divide(stored, 255 if stored.dtype == np.uint8 and stored.ndim > 2 else 1, dtype=np.float32)


def first_frames(cohort: Cohort) -> NDArray[np.float32]:
    assert isinstance(cohort.source, PictureSource)
    return cohort.source.frames(cohort.rows[0])
