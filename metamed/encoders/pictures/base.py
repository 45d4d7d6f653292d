"""The base class of picture encoders, which handles their size, their range of values and their extractor."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import queued
from metamed.backbones.encode import encode, preload
from metamed.core.modules import device_of
from metamed.encoders.base import Encoder
from metamed.encoders.occlusion import Occlusion, grid_boxes, squares
from metamed.encoders.pictures.extractors import Pixels
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, unknown
from tasksets.common.views import View, apply_views
from tasksets.inputs.arrays import Arrays, ArraySource, channels_last
from tasksets.scans.scaling import WINDOWS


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
        """Record `peak`, if the network takes values as they are and has seen none yet."""
        if self.keeps_inputs and not self.peak:
            source, peaks = cohort.source, [1.0]
            if isinstance(source, ArraySource):
                arrays = (source.batch(np.array([row])) for row in cohort.rows[:16])
                peaks = [np.abs(each).max() for each in arrays if each.ndim > 2]
            self.peak = self.peak.new_tensor(max(peaks, default=0.0))

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        peak = inputs.abs().max().item() if self.peak else 0
        if peak and not self.peak / 100 < peak < 30 * self.peak:
            raise InputError(
                f"These pictures have values up to {peak:.3g}, and the encoder's had up to {self.peak:.3g}. "
                "Scale them alike. Only files and uint8 arrays are divided by 255."
            )

    @property
    def pixels(self) -> Pixels:
        """The preprocessing."""
        return Pixels(self.channels, self.size or 0, self.window)

    def make_extractor(self) -> Pixels:
        """The frozen, deterministic stage, which for a network that trains is the preprocessing alone."""
        return self.pixels

    def prepare(self, cohort: Cohort, views: Sequence[View] | None = None) -> Tensor:
        """A frozen network's features, or else the pictures. Augmented pictures are left on the encoder's device."""
        self.check_kind(cohort)
        if not self.keeps_inputs:
            return encode(cohort, self.make_extractor(), views)
        return apply_views(self._pictures(cohort, device_of(self) if views else torch.device("cpu")), views)

    def _pictures(self, cohort: Cohort, device: torch.device) -> Tensor:
        """The pictures, `[n, channels, size, size]`. They travel to a GPU as bytes, except for arrays of floats."""
        if isinstance(source := cohort.source, Arrays) or (isinstance(source, ArraySource) and not self.size):
            stored = source.stack(cohort.rows)
            frames = torch.tensor(
                channels_last(stored if stored.dtype == np.uint8 else stored.astype(np.float32, copy=False))
            )
            return self.pixels.resized(queued(frames, device))
        if not self.size:
            raise InputError("The encoder has no size yet. Give it size=, or call learner.fit(cohort) first.")
        pixels = Pixels(self.channels, self.size, self.window, torch.float32 if device.type == "cpu" else torch.uint8)
        return encode(cohort, pixels, device=device).unflatten(1, pixels.layout["pixels"].shape)

    def preload(self, cohort: Cohort) -> None:
        preload(cohort, self.make_extractor())

    @property
    def baseline_name(self) -> str:
        return "pixels" if self.keeps_inputs and self.size else super().baseline_name

    def baseline_vectors(self, inputs: Tensor) -> Tensor:
        """A frozen extractor's features, or else the pixels, reduced to 32 a side."""
        if not self.keeps_inputs:
            return self.plain_vectors(inputs)
        large = inputs.ndim == 4 and min(inputs.shape[2:]) > 32
        return (functional.adaptive_avg_pool2d(inputs.cpu(), 32) if large else inputs).flatten(1)

    def prepare_pixels(self, pictures: Tensor) -> Tensor:
        """The prepared inputs for pictures `[n, channels, size, size]` from 0 to 1. Nothing is cached."""
        if self.keeps_inputs:
            return pictures
        extractor = self.make_extractor()
        return torch.cat([extractor.layout.join(extractor.compute(some)) for some in pictures.split(extractor.batch)])

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """The parts that `explain` removes: a picture's squares, or a film's frames."""
        self.check_kind(sample)
        if not self.size:
            return super().occlusion(sample, grid)
        extractor, source, row = self.make_extractor(), sample.source.as_pictures(), sample.rows[0]
        pieces, shown = extractor.load(source, row), source.frames(row, self.window)
        if len(pieces) == 1:
            return squares(pieces[0], self.prepare_pixels, grid, shown)
        each = cache(lambda: self.prepare_pixels(pieces))

        def without(removed: Tensor) -> Tensor:
            return (~removed / (~removed).sum(dim=1, keepdim=True)) @ each()

        names = [f"frame {number + 1}" for number in range(len(pieces))]
        return Occlusion(names, without, shown, grid_boxes(len(pieces), 1, 1))


def first_frames(cohort: Cohort) -> NDArray[np.float32]:
    """The cohort's first input, `[frames, H, W, C]`."""
    return cohort.source.as_pictures().frames(cohort.rows[0])
