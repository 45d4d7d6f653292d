"""The frozen stage of `Waveforms`: a recording cut into windows, and each window's responses to random kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts, short
from metamed.backbones.layout import Layout, Part
from metamed.core.modules import checksum
from metamed.encoders.summaries import SummaryMetadata
from tasksets.common.errors import InputError, counted, listed
from tasksets.inputs.sequences.signals import Recordings
from tasksets.scans.signals import check_samples

TAPS, SILENCE = 9, 1e-12
POOLS: dict[str, Callable[..., Tensor]] = {"mean": torch.mean, "amax": torch.amax, "amin": torch.amin}
_MOST_MISSING = 0.5  # Of a window's samples in any lead, and of a recording's windows.


@dataclass(frozen=True)
class WaveformMetadata(SummaryMetadata):
    """What recordings are converted to, and how they are cut and pooled.

    Attributes:
        leads, units, rate: Empty where the first recordings did not state them.
        window: The samples in a window.
        shortest, longest: The samples in the recordings that it was made of; 0 where that is not known.
        segments: The numbers of equal stretches of a window in which responses are kept apart.
        pools: How a recording's windows are combined: by their mean alone, or by all of `POOLS`.
    """

    leads: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    rate: float | None = None
    window: int = 1
    shortest: int = 0
    longest: int = 0
    segments: list[int] = field(default_factory=list)
    pools: list[str] = field(default_factory=list)

    def count_windows(self, samples: float) -> int:
        """The number of windows in a recording of this length."""
        return max(1, round(samples / self.window))


class Windows(NamedTuple):
    """A recording `[leads, samples]` in a model's leads, units and rate, and the starts and length of its windows."""

    array: np.ndarray
    starts: np.ndarray
    length: int

    def stacked(self) -> Tensor:
        """`[windows, leads, length]`."""
        return torch.from_numpy(np.stack([self.array[:, start : start + self.length] for start in self.starts]))


class Convolutions(Extractor):
    """Cuts a recording into windows, finds the features of each, and pools them."""

    def __init__(self, metadata: WaveformMetadata, kernels: Tensor) -> None:
        self.metadata, self.kernels = metadata, kernels
        self.key = f"windows {short(metadata)} {checksum([kernels])}"
        self.layout = Layout(summary=Part((sum(metadata.parts),)))
        self.on_disk = len(metadata.pools) > 1  # A short recording is encoded about as fast as it would be looked up.
        self.batch = max(1, 2**20 // (kernels.shape[1] * kernels.shape[2] * metadata.window))

    def samples(self, source: Recordings, row: int) -> float:
        """The length of a recording at the model's rate, from its header."""
        header, rate = source.header(row, self.metadata.leads), self.metadata.rate
        if header.rate and not rate:
            raise InputError(
                f"{source.name(row)} has {header.rate:g} samples a second, and the model was made of arrays with no "
                "stated rate. Make it again with rate=, or give an array at the rate of those."
            )
        return header.samples_at(rate)

    def windows(self, source: Recordings, row: int) -> Windows:
        """Equal windows that cover the recording, less those that are mostly gap."""
        known, name, leads = self.metadata, source.name(row), self.kernels.shape[1]
        check_samples(name, leads, samples := self.samples(source, row))
        count = known.count_windows(samples)
        if count > 2 and len(known.segments) > 1 and len(known.pools) == 1:
            raise InputError(
                f"{name} is {count:,} times as long as the model's examples, which were each cut around an event such "
                "as a heartbeat. Cut it in the same way, or make the model of uncut strips."
            )
        signal = source.load(row, known.leads)
        if len(signal.array) != leads:
            raise InputError(
                f"{name} has {counted(len(signal.array), 'lead')}, and the model takes {listed(known.leads) or leads}. "
                "Give each recording as [leads, samples], and put a single one in a list."
            )
        gaps = np.isnan(signal.array)
        kept = np.array([each.mean(axis=1).max() <= _MOST_MISSING for each in np.array_split(gaps, count, 1)])
        if 1 - kept.mean() > _MOST_MISSING:
            worst = gaps.sum(axis=1).argmax()
            raise InputError(
                f'{name} has no values in lead "{known.leads[worst] if known.leads else worst + 1}" for '
                f"{gaps[worst].mean():.0%} of its length. Cut out the gaps, or make the model of other leads=."
            )
        array = signal.in_units(known.units, name).at(known.rate).array
        length = math.ceil(array.shape[1] / count)
        return Windows(array, np.linspace(0, array.shape[1] - length, count).round().astype(int)[kept], length)

    def load(self, source: Recordings, row: int) -> Tensor:
        return self.windows(source, row).stacked()

    def __call__(self, pieces: Tensor, ignored: Tensor | None = None) -> Parts:
        """From `[windows, leads, samples]` to their features. Within every part, the leads come one after another.

        `ignored [samples]` is true where the responses are not to count.
        """
        wave = pieces - pieces[..., :1]  # So that a flat lead is exactly 0.
        wave -= wave.mean(dim=2, keepdim=True)
        size = wave.square().mean(dim=2, keepdim=True).sqrt()
        wave, finest, scales = wave / size.clamp(min=SILENCE), self.metadata.segments[-1], []
        for scale, kernels in enumerate(self.kernels):
            # From the second scale on, taps lie two samples apart, so that the pooling before them aliases little.
            gap = 2 if scale else 1
            if scale > 1:
                wave = functional.avg_pool1d(wave, 2, ceil_mode=True)
            padded = functional.pad(wave, (TAPS // 2 * gap,) * 2, mode="replicate")
            centres = torch.linspace(0, wave.shape[2] - 1, math.ceil(wave.shape[2] / finest) * finest).round().long()
            if ignored is not None:
                by_segment = centres.view(finest, -1)
                _replace_ignored(by_segment, ignored[by_segment * len(ignored) // wave.shape[2]])
            taps = padded[..., centres + gap * torch.arange(TAPS)[:, None]]
            responses = (kernels[..., :-1] @ taps).unflatten(3, (finest, -1))
            strongest, contrast = responses.amax(dim=4), (taps - taps.mean(dim=2, keepdim=True)).norm(dim=(2, 3))
            # A ramp in place of a step keeps rounding from changing the count.
            often = responses.sub_(kernels[..., -1:, None] - 0.05).clamp_(0, 0.1).mean(dim=4) * 10
            scales.append((size[..., 0] * contrast / taps[0, 0].numel() ** 0.5, strongest, often))
        sizes, strongest, often = (torch.stack(each, dim=2) for each in zip(*scales, strict=True))
        parts = [sizes.clamp(min=SILENCE).log()]
        for count in self.metadata.segments:
            parts += [strongest.unflatten(4, (count, -1)).amax(dim=5), often.unflatten(4, (count, -1)).mean(dim=5)]
        return {"summary": torch.cat([part.flatten(1) for part in parts], dim=1)}

    def combine(self, parts: Parts) -> Parts:
        return {"summary": torch.cat([POOLS[name](parts["summary"], dim=0) for name in self.metadata.pools])}


def _replace_ignored(centres: Tensor, ignored: Tensor) -> None:
    """In each segment, a row of both, put an even sample of the other positions in place of the ignored ones."""
    for own, gone in zip(centres, ignored, strict=True):
        if len(others := own[~gone]):
            own[gone] = others[torch.linspace(0, len(others) - 1, len(own) - len(others)).long()]
