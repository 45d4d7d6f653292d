"""Recordings as vectors, by random convolutions."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.base import Extractor, Parts, short
from metamed.backbones.encode import encode, preload
from metamed.backbones.layout import Layout, Part
from metamed.core.modules import checksum
from metamed.core.randomness import seeded
from metamed.core.registry import register
from metamed.encoders.occlusion import Occlusion, traces
from metamed.encoders.summaries import Summary
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted, listed
from tasksets.common.faults import for_all
from tasksets.inputs.sequences.signals import Recordings
from tasksets.scans.signals import Signal, lead_key

_TAPS, _MOST_KERNELS, _WIDTH = 9, 32, 8192
_SECONDS, _FEWEST_SAMPLES, _SAMPLES_IF_NO_RATE = 10, 2048, 5000  # Of the longest window.
_TO_SETTLE = 32
_ALIGNED = 0.3  # The correlation between recordings' envelopes, which is about 0 where they start anywhere.
_OTHER_UNITS = math.log(100)
_SILENCE = 1e-12


@register("signal")
class Waveforms(Summary):
    """Random convolutions of each lead at every time scale, as in ROCKET (Dempster et al., 2020): how strongly and how
    often each one responds. Beside them stands each lead's size at each scale. A long recording is a bag of windows.

    Its leads, units and rate are those of the first data that it sees, and other recordings are converted to them.

    Args:
        seconds: The length of a window. By default that of a usual recording, up to about 10.
        aligned: Whether recordings are cut around an event, such as a heartbeat, so that it matters where in them a
            shape lies. By default the data tell.
        shrinkage: See `Whitening`.
    """

    kinds = ("signal",)
    kernels: Tensor  # [scales, leads, count, _TAPS + 1], each with its threshold last.
    sizes: Tensor  # [leads]: the logarithm of each one's usual size.
    scale: Tensor  # For each feature, one over its spread.

    def __init__(self, *, seconds: float | None = None, aligned: bool | None = None, shrinkage: float = 0.03) -> None:
        super().__init__(shrinkage, "kernels", "sizes", "scale")
        if seconds is not None and not seconds > 0:
            raise InputError(f"seconds={seconds} is no length for a window. Give one above 0.")
        self.seconds, self.aligned = seconds, aligned

    def initialise(self, cohort: Cohort) -> dict[str, Any]:
        source = _recordings(cohort)
        leads = _usual_leads(source, cohort.rows)
        rows = cohort.rows[np.unique(np.linspace(0, len(cohort) - 1, _TO_SETTLE).astype(int))]
        starts, lengths = zip(*for_all(partial(_start, source, leads), rows), strict=True)
        rate = min((each.rate for each in starts if each.rate), default=None)
        if self.seconds and not rate:
            raise InputError("seconds= needs the recordings' rate. Give from_arrays its rate=.")
        usual = np.median(
            [n * (rate / each.rate if rate and each.rate else 1) for each, n in zip(starts, lengths, strict=True)]
        )
        longest = max(_SECONDS * rate, _FEWEST_SAMPLES) if rate else _SAMPLES_IF_NO_RATE
        window = max(1, round(self.seconds * rate if self.seconds and rate else min(usual, longest)))
        long = bool(round(usual / window) > 1)
        aligned = not long and _are_aligned(starts) if self.aligned is None else self.aligned
        segments, pools = [1, 4, 8] if aligned else [1], ["mean", "amax", "amin"] if long else ["mean"]

        count, scales = len(starts[0].array), max(1, math.ceil(math.log2(window / _TAPS)))
        each = min(_MOST_KERNELS, max(2, _WIDTH // (2 * count * scales * sum(segments) * len(pools))))
        with seeded(0):
            taps, thresholds = torch.randn(scales, count, each, _TAPS), torch.randn(scales, count, each, 1)
        self.kernels = torch.cat([functional.normalize(taps - taps.mean(dim=3, keepdim=True), dim=3), thresholds], 3)
        parts = [count * scales * width for width in (1, *(each * n for n in segments for _ in range(2)))] * len(pools)
        units = list(next((each.units for each in starts if each.units), ()))
        facts = {"leads": leads, "units": units, "rate": rate, "window": window}
        return facts | {"segments": segments, "pools": pools, "parts": parts}

    @property
    def _extractor(self) -> "_Windows":
        return _Windows(self.facts, self.kernels.float().cpu())

    @property
    def _leads(self) -> list[str]:
        return self.facts["leads"] or [str(number + 1) for number in range(self.kernels.shape[1])]

    def summarise(self, cohort: Cohort) -> Tensor:
        return encode(cohort, self._extractor)

    def preload(self, cohort: Cohort) -> None:
        preload(cohort, self._extractor)

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], list[pd.Index]]:
        """Batches of all windows, each prepared as a recording; and where they lie, in seconds or else in samples."""
        extractor, source = self._extractor, _recordings(cohort)

        def spans(row: int) -> pd.Index:
            starts, length = extractor.spans(extractor.conformed(source, row).shape[1])
            edges = np.stack([starts, starts + length]) / (self.facts["rate"] or 1)
            return pd.MultiIndex.from_arrays(edges.round(3), names=["start", "end"])

        batches = (some for row in cohort.rows for some in extractor.load(source, row).split(extractor.batch))
        # The highest of many windows is higher than one window, so each pool is reckoned from its usual value.
        usual = (self.whitening.mean / self.scale).float().cpu().view(len(self.facts["pools"]), -1)
        alone = (extractor.compute(some)["summary"] + (usual - usual[0]).flatten() for some in batches)
        return alone, for_all(spans, cohort.rows)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """A lead is removed by giving its features their usual values. The picture is of the first window."""
        owners = torch.cat([torch.arange(width) * len(self._leads) // width for width in self.facts["parts"]])

        def without(removed: Tensor) -> Tensor:
            return self.prepare(sample).where(~removed[:, owners], (self.whitening.mean / self.scale).float().cpu())

        start = self._extractor.conformed(_recordings(sample), sample.rows[0])[:, : self.facts["window"]]
        return Occlusion([f"lead {name}" for name in self._leads], without, traces(start))

    def _sizes(self, inputs: Tensor) -> Tensor:
        """`[n, leads]`, at each one's strongest scale."""
        return inputs[:, : self.facts["parts"][0]].unflatten(1, (len(self._leads), -1)).amax(dim=2)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        spreads = inputs.std(dim=0, correction=0).split(self.facts["parts"])
        # Few recordings say little of one feature's spread, so its part's counts too.
        self.scale = 1 / torch.cat([each + (0.1 + 5 / len(inputs)) * each.mean() + 1e-3 for each in spreads])
        super().fit(inputs, labels)
        self.sizes = self._sizes(inputs).median(dim=0).values.round(decimals=1)

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        sizes = self._sizes(inputs)
        # A flat lead has come loose, which is no matter of units.
        gaps = (sizes - self.sizes.to(sizes)).where(sizes > math.log(2 * _SILENCE), 0) if self.sizes.numel() else None
        if gaps is not None and ((gaps > _OTHER_UNITS).all() or (gaps < -_OTHER_UNITS).all()):
            raise InputError(
                f"These recordings are about {gaps.median().exp():.3g} times the size of the model's. "
                "Convert them to its units, or state theirs with units=."
            )

    def out_of_range(self, inputs: Tensor) -> Tensor:
        return ((self._sizes(inputs) - self.sizes).abs() > _OTHER_UNITS).any(dim=1)

    def scaled(self, inputs: Tensor) -> Tensor:
        return inputs * self.scale if self.scale.numel() else inputs


class _Windows(Extractor):
    """Cuts a recording into windows, finds the features of each, and pools them."""

    def __init__(self, facts: dict[str, Any], kernels: Tensor) -> None:
        self.facts, self.kernels = facts, kernels
        self.key = f"windows {short(sorted(facts.items()))} {checksum([kernels])}"
        self.layout = Layout(summary=Part((sum(facts["parts"]),)))
        self.on_disk = len(facts["pools"]) > 1  # A short recording is encoded about as fast as it would be looked up.
        self.batch = max(1, 2**20 // (kernels.shape[1] * kernels.shape[2] * facts["window"]))

    def conformed(self, source: Recordings, row: int) -> np.ndarray:
        """`[leads, samples]` in the model's leads, units and rate."""
        leads, rate, name = self.facts["leads"], self.facts["rate"], source.name(row)
        signal = source.load(row, leads)
        if len(signal.array) != (count := self.kernels.shape[1]):
            raise InputError(
                f"{name} has {counted(len(signal.array), 'lead')}, and the model takes {listed(leads) or count}. "
                "Give each recording as [leads, samples], and put a single one in a list."
            )
        if signal.rate and not rate:
            raise InputError(
                f"{name} has {signal.rate:g} samples a second, and the model was made of arrays with no stated rate. "
                "Make it again with rate=, or give an array at the rate of those."
            )
        if len(empty := np.flatnonzero(np.isnan(signal.array).all(axis=1))):
            raise InputError(
                f'{name} has no values in lead "{leads[empty[0]] if leads else empty[0] + 1}". '
                "Leave it out, or make the model of other leads, with leads=."
            )
        return signal.in_units(self.facts["units"], name).at(rate).array

    def spans(self, samples: int) -> tuple[np.ndarray, int]:
        """The starts and the length of equal windows that leave nothing out."""
        count = max(1, round(samples / self.facts["window"]))
        length = math.ceil(samples / count)
        return np.linspace(0, samples - length, count).round().astype(int), length

    def load(self, source: Recordings, row: int) -> Tensor:
        """`[windows, leads, samples]`."""
        array = self.conformed(source, row)
        starts, length = self.spans(array.shape[1])
        return torch.from_numpy(np.stack([array[:, start : start + length] for start in starts]))

    def __call__(self, pieces: Tensor) -> Parts:
        """Each window's summary as a recording of its own. Within every part, the leads come one after another."""
        wave = pieces - pieces[..., :1]  # So that a flat lead is exactly 0.
        wave -= wave.mean(dim=2, keepdim=True)
        size = wave.square().mean(dim=2, keepdim=True).sqrt()
        wave, finest, scales = wave / size.clamp(min=_SILENCE), self.facts["segments"][-1], []
        for scale, kernels in enumerate(self.kernels):
            # From the second scale on, taps lie two samples apart, so that the pooling before them aliases little.
            wave, gap = functional.avg_pool1d(wave, 2, ceil_mode=True) if scale > 1 else wave, min(scale + 1, 2)
            padded = functional.pad(wave, (_TAPS // 2 * gap,) * 2, mode="replicate")
            places = torch.linspace(0, wave.shape[2] - 1, math.ceil(wave.shape[2] / finest) * finest).round().long()
            taps = padded[..., places + gap * torch.arange(_TAPS)[:, None]]
            responses = (kernels[..., :-1] @ taps).unflatten(3, (finest, -1))
            strongest, spread = responses.amax(dim=4), (taps - taps.mean(dim=2, keepdim=True)).norm(dim=(2, 3))
            # A ramp in place of a step keeps rounding from changing the count.
            often = responses.sub_(kernels[..., -1:, None] - 0.05).clamp_(0, 0.1).mean(dim=4) * 10
            scales.append((size[..., 0] * spread / taps[0, 0].numel() ** 0.5, strongest, often))
        sizes, strongest, often = (torch.stack(each, dim=2) for each in zip(*scales, strict=True))
        parts = [sizes.clamp(min=_SILENCE).log()]
        for count in self.facts["segments"]:
            parts += [strongest.unflatten(4, (count, -1)).amax(dim=5), often.unflatten(4, (count, -1)).mean(dim=5)]
        return {"summary": torch.cat([part.flatten(1) for part in parts] * len(self.facts["pools"]), dim=1)}

    def combine(self, parts: Parts) -> Parts:
        pools = zip(self.facts["pools"], parts["summary"].chunk(len(self.facts["pools"]), dim=1), strict=True)
        return {"summary": torch.cat([getattr(torch, name)(windows, dim=0) for name, windows in pools])}


def _recordings(cohort: Cohort) -> Recordings:
    assert isinstance(cohort.source, Recordings)
    return cohort.source


def _usual_leads(source: Recordings, rows: np.ndarray) -> list[str]:
    """Those that at least half of the recordings have. One that lacks any is then refused by name."""
    found = [(lead_key(lead), lead) for row in rows for lead in source.leads_of(row)]
    counts, spellings = Counter(key for key, _ in found), dict(reversed(found))
    least = min(len(rows) / 2, max(counts.values(), default=0))
    return [spellings[key] for key, count in counts.items() if count >= least]


def _start(source: Recordings, leads: list[str], row: int) -> tuple[Signal, int]:
    """The first part of a recording, so that a sample of long ones fits in memory; and its whole length."""
    signal = source.load(row, leads)
    return replace(signal, array=np.nan_to_num(signal.array[:, : 2**16])), signal.array.shape[1]


def _are_aligned(signals: tuple[Signal, ...]) -> bool:
    """Whether the recordings are lively in the same places."""
    changes = (torch.from_numpy(each.array).diff(prepend=torch.from_numpy(each.array[:, :1])).abs() for each in signals)
    envelopes = torch.stack([functional.adaptive_avg_pool1d(each, 64).sum(dim=0) for each in changes])
    envelopes, count = functional.normalize(envelopes - envelopes.mean(dim=1, keepdim=True)), len(signals)
    return count > 1 and bool((envelopes.sum(dim=0).square().sum() - count) / (count * (count - 1)) > _ALIGNED)
