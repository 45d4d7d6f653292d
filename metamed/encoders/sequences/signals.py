"""Recordings as vectors, by random convolutions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from metamed.backbones.encode import encode, preload
from metamed.core.modules import device_of
from metamed.core.randomness import generator
from metamed.core.registry import register
from metamed.encoders.occlusion import Occlusion, traces
from metamed.encoders.sequences.convolutions import POOLS, SILENCE, TAPS, Convolutions, WaveformMetadata
from metamed.encoders.summaries import Summary
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, listed
from tasksets.common.faults import for_all
from tasksets.inputs.sequences.signals import Recordings
from tasksets.scans.leads import usual_leads
from tasksets.scans.signals import Signal, SignalHeader

_MOST_KERNELS, _WIDTH = 32, 8192
_SECONDS, _FEWEST_SAMPLES, _SAMPLES_IF_NO_RATE = 10, 1000, 5000  # Of the longest window.
_ALIGNED = 0.3  # The correlation between recordings' envelopes, which is about 0 where they start anywhere.
_MOST_TO_COMPARE, _FEWEST_WINDOWS = 32, 4
_OTHER_UNITS = math.log(100)
_STRETCHES = 24  # Of time, in an explanation.


@register("signal")
class Waveforms(Summary):
    """Random convolutions of each lead at every time scale, as in ROCKET (Dempster et al., 2020).

    It keeps how strongly and how often each kernel responds, and each lead's size at each scale. A long recording is a
    bag of windows. Its leads, units and rate are those of the first data that it sees, and other recordings are
    converted to them.

    Args:
        seconds: The length of a window. By default that of the longest recording, up to about 10.
        aligned: Whether recordings are cut around an event, such as a heartbeat, so that it matters where in them a
            shape lies. By default the data tell.
        shrinkage: See `Whitening`.
    """

    kinds = ("signal",)
    metadata: WaveformMetadata = WaveformMetadata()
    kernels: Tensor  # [scales, leads, count, TAPS + 1], each with its threshold last.
    sizes: Tensor  # [leads]: the logarithm of each one's usual size.
    scale: Tensor  # For each feature, one over its standard deviation.

    def __init__(self, *, seconds: float | None = None, aligned: bool | None = None, shrinkage: float = 0.03) -> None:
        super().__init__(shrinkage, "kernels", "sizes", "scale")
        if seconds is not None and not seconds > 0:
            raise InputError(f"seconds={seconds} is no length for a window. Give one above 0.")
        self.seconds, self.aligned = seconds, aligned

    def initialise(self, cohort: Cohort) -> WaveformMetadata:
        source = _recordings(cohort)
        leads = usual_leads(header.leads for header in _headers(cohort))
        headers = _headers(cohort, leads)
        rate = min((each.rate for each in headers if each.rate), default=None)
        if self.seconds and not rate:
            raise InputError("seconds= needs the recordings' rate. Give from_arrays its rate=.")
        found = self._covering(WaveformMetadata(leads=leads, rate=rate, pools=["mean"]), headers)

        aligned = self.aligned
        if aligned is None:
            rows = cohort.rows[np.unique(np.linspace(0, len(cohort) - 1, _MOST_TO_COMPARE).astype(int))]
            aligned = len(found.pools) == 1 and _are_aligned(for_all(partial(source.load, leads=leads), rows))
        segments = [1, 4, 8] if aligned else [1]
        count, scales = len(leads) or len(source.load(cohort.rows[0]).array), _scales(found.window)
        each, random = min(_MOST_KERNELS, max(2, _WIDTH // (2 * count * scales * sum(segments)))), generator(0)
        taps, thresholds = (torch.randn(scales, count, each, width, generator=random) for width in (TAPS, 1))
        self.kernels = torch.cat([functional.normalize(taps - taps.mean(dim=3, keepdim=True), dim=3), thresholds], 3)
        parts = [count * scales * width for width in (1, *(each * n for n in segments for _ in range(2)))]
        return replace(found, segments=segments, parts=parts * len(found.pools))

    def _covering(self, known: WaveformMetadata, headers: list[SignalHeader]) -> WaveformMetadata:
        """`known` with the units, window and pools that also suit these recordings, in whatever order they come."""
        rate, lengths = known.rate, [round(header.samples_at(known.rate)) for header in headers]
        most = max(_SECONDS * rate, _FEWEST_SAMPLES) if rate else _SAMPLES_IF_NO_RATE
        window = round(self.seconds * rate if self.seconds and rate else min(max(lengths), most))
        stated = filter(None, [known.units, *(header.units for header in headers)])
        units = [next(filter(None, each), "") for each in zip(*stated, strict=False)]
        shortest, longest = min(known.shortest or np.inf, *lengths), max(known.longest, *lengths)
        found = replace(known, units=units, window=max(window, known.window), shortest=int(shortest), longest=longest)
        return replace(found, pools=list(POOLS)) if found.count_windows(max(lengths)) > 1 else found

    def setup_from_support(self, support: Cohort, earlier: Tensor | None) -> Tensor:
        """Where long recordings join earlier strips, all are pooled as if they had come together."""
        if earlier is not None:
            self.check_kind(support)
            known = self.metadata
            found = self._covering(known, _headers(support, known.leads))
            copies, seemed_aligned = len(found.pools) // len(known.pools), len(known.segments) > 1 and not self.aligned
            needs_other_kernels = seemed_aligned or _scales(found.window) > len(self.kernels)
            if needs_other_kernels and (copies > 1 or known.count_windows(found.window) > 1):
                raise InputError(
                    "These recordings are much longer than the model's first ones, which set the time scales that it "
                    "looks at. Adapt to all the recordings at once."
                )
            self.metadata = replace(found, parts=known.parts * copies)
            self.build()
            self.to(device_of(self))
        return super().setup_from_support(support, earlier)

    def join(self, first: Tensor, second: Tensor) -> Tensor:
        """Strips that were prepared before long recordings came are one window, which each pool gives alike."""
        return torch.cat([each.repeat(1, sum(self.metadata.parts) // each.shape[1]) for each in (first, second)])

    @property
    def _extractor(self) -> Convolutions:
        return Convolutions(self.metadata, self.kernels.float().cpu())

    @property
    def _leads(self) -> Sequence[object]:
        """The leads' names, or else their numbers."""
        return self.metadata.leads or range(1, self.kernels.shape[1] + 1)

    @property
    def _usual(self) -> Tensor:
        """The mean of the prepared inputs that it was fitted to."""
        return (self.whitening.mean / self.scale).float().cpu()

    def summarise(self, cohort: Cohort) -> Tensor:
        inputs = encode(cohort, self._extractor)
        if any(self.metadata.units):
            self._check_unstated_units(cohort, self._sizes(inputs))
        return inputs

    def preload(self, cohort: Cohort) -> None:
        preload(cohort, self._extractor)

    def doubts(self, cohort: Cohort) -> list[str]:
        extractor = self._extractor
        reasons = map(self._doubt_of_length, for_all(partial(extractor.samples, _recordings(cohort)), cohort.rows))
        if not self.sizes.numel():
            return list(reasons)
        gaps = self._sizes(encode(cohort, extractor)) - self.sizes.cpu()
        return [f"{reason} {self._doubt_of_size(own)}".strip() for reason, own in zip(reasons, gaps, strict=True)]

    def _doubt_of_size(self, gaps: Tensor) -> str:
        """Names a lead that is flat, or plainly in other units, given how far each one's size is from the usual."""
        worst = int(gaps.abs().argmax())
        if gaps[worst] > _OTHER_UNITS:
            return f"Lead {self._leads[worst]} is far larger than in the model's recordings. Check its unit."
        if gaps[worst] < -_OTHER_UNITS:
            return f"Lead {self._leads[worst]} is flat, or far smaller than in the model's recordings."
        return ""

    def _doubt_of_length(self, samples: float) -> str:
        known = self.metadata
        lasts = f"It lasts {samples / (known.rate or 1):g} {'s' if known.rate else 'samples'}, much"
        # Only examples of several windows teach a learner to look at the strongest window, and not at their mean.
        of_strips = len(known.pools) == 1 or 0 < known.longest < _FEWEST_WINDOWS * known.window
        if of_strips and samples > 1.5 * max(known.window, known.longest):
            return f"{lasts} longer than the model's strips, so a short event would be missed. Score its windows."
        if samples < min(known.shortest, known.window) / 4:
            return f"{lasts} less than the model's recordings."
        return ""

    def prepare_instances(self, cohort: Cohort) -> tuple[Iterator[Tensor], list[pd.Index]]:
        """Batches of all windows, each prepared as a recording; and where they lie, in seconds or else in samples."""
        extractor, source, pools = self._extractor, _recordings(cohort), len(self.metadata.pools)

        def spans(row: int) -> pd.Index:
            _, starts, length = extractor.windows(source, row)
            edges = np.stack([starts, starts + length]) / (self.metadata.rate or 1)
            return pd.MultiIndex.from_arrays(edges.round(3), names=["start", "end"])

        batches = (some for row in cohort.rows for some in extractor.load(source, row).split(extractor.batch))
        # The highest of many windows is higher than one window, so each pool is reckoned from its usual value.
        usual = self._usual.view(pools, -1)
        alone = ((extractor.compute(some)["summary"][:, None] + usual - usual[0]).flatten(1) for some in batches)
        return alone, for_all(spans, cohort.rows)

    def occlusion(self, sample: Cohort, grid: int) -> Occlusion:
        """Stretches of time, and then the leads. A lead is removed by giving its features their usual values.

        A stretch is left out of the pooling: in a long recording a run of windows, and in a strip its responses.
        """
        extractor, leads = self._extractor, self._leads
        array, starts, length = windows = extractor.windows(_recordings(sample), sample.rows[0])
        is_long = len(starts) > 1
        steps, length = (starts, length) if is_long else (starts[0] + np.arange(length), 1)
        runs = np.array_split(steps, min(_STRETCHES, len(steps)))
        stretch_of = torch.repeat_interleave(torch.tensor(list(map(len, runs))))
        lead_of = torch.cat([torch.arange(width) * len(leads) // width for width in self.metadata.parts])

        @cache
        def features() -> Tensor:
            return torch.cat([extractor.compute(some)["summary"] for some in windows.stacked().split(extractor.batch)])

        def pooled(gone: Tensor) -> Tensor:
            if is_long:
                return extractor.combine({"summary": features()[~gone]})["summary"]
            return extractor.combine(extractor(windows.stacked(), ignored=gone))["summary"]

        def without(removed: Tensor) -> Tensor:
            copies = torch.stack(list(map(pooled, removed[:, stretch_of])))
            return copies.where(~removed[:, len(runs) + lead_of], self._usual)

        spans = np.array([(run[0], run[-1] + length) for run in runs])
        boxes = np.tile([0.0, 1.0], (len(runs), 3, 1))
        boxes[:, 2] = spans / array.shape[1]
        rate, unit = self.metadata.rate or 1, "s" if self.metadata.rate else "samples"
        times = [f"{start:g} to {end:g} {unit}" for start, end in (spans / rate).round(3)]
        return Occlusion([*times, *(f"lead {name}" for name in leads)], without, traces(_envelope(array)), boxes)

    def _sizes(self, inputs: Tensor) -> Tensor:
        """The logarithm of each lead's size at its strongest scale, `[n, leads]`."""
        return inputs[:, : self.metadata.parts[0]].unflatten(1, (self.kernels.shape[1], -1)).amax(dim=2)

    def fit(self, inputs: Tensor, labels: Tensor) -> None:
        deviations = inputs.std(dim=0, correction=0).split(self.metadata.parts)
        # Few recordings say little of one feature's standard deviation, so its part's counts too.
        self.scale = 1 / torch.cat([each + (0.1 + 5 / len(inputs)) * each.mean() + 1e-3 for each in deviations])
        super().fit(inputs, labels)
        self.sizes = self._sizes(inputs).median(dim=0).values.round(decimals=1)

    def _check_unstated_units(self, cohort: Cohort, sizes: Tensor) -> None:
        """Refuse recordings that leave out a unit, and are plainly not in that of the others."""
        stated = [header.units or [""] * sizes.shape[1] for header in _headers(cohort, self.metadata.leads)]
        unstated = torch.from_numpy((np.array(stated) == "") & (np.array(self.metadata.units) != ""))
        usual = self.sizes.cpu() if self.sizes.numel() else sizes.masked_fill(unstated, torch.nan).nanmedian(0).values
        gaps = _gaps(sizes, usual).where(unstated, torch.nan).nanmedian(dim=1).values
        if (odd := gaps.abs() > _OTHER_UNITS).any():
            names = ", ".join(map(_recordings(cohort).name, cohort.rows[odd.numpy()][:20]))
            raise InputError(
                f"No unit is stated in {names}, where the values are "
                f"about {gaps[odd].median().exp():.3g} times the size of the others'. Convert them to "
                f"{listed(dict.fromkeys(self.metadata.units))}, or state their units."
            )

    def check_ranges(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        if self.sizes.numel():
            gaps = _gaps(self._sizes(inputs), self.sizes.to(inputs))
            if (gaps > _OTHER_UNITS).all() or (gaps < -_OTHER_UNITS).all():
                raise InputError(
                    f"These recordings are about {gaps.median().exp():.3g} times the size of the model's. "
                    "Convert them to its units, or state theirs with units=."
                )

    def scaled(self, inputs: Tensor) -> Tensor:
        return inputs * self.scale if self.scale.numel() else inputs


def _recordings(cohort: Cohort) -> Recordings:
    assert isinstance(cohort.source, Recordings)
    return cohort.source


def _headers(cohort: Cohort, leads: Sequence[str] = ()) -> list[SignalHeader]:
    return for_all(lambda row: _recordings(cohort).header(row, leads), cohort.rows)


def _scales(window: int) -> int:
    """The number of time scales, each twice the last, at which kernels fit in a window."""
    return max(1, math.ceil(math.log2(window / TAPS)))


def _gaps(sizes: Tensor, usual: Tensor) -> Tensor:
    """How far logarithms of sizes lie above the usual ones. A flat lead has come loose, which is no matter of units."""
    return (sizes - usual).where(sizes > math.log(2 * SILENCE), 0)


def _envelope(array: np.ndarray) -> np.ndarray:
    """The lowest and the highest value of each lead in up to 2,048 stretches, in turn. Drawn, it hides no spike."""
    starts = np.arange(0, array.shape[1], math.ceil(array.shape[1] / 2048))
    extremes = [pick.reduceat(array, starts, axis=1) for pick in (np.minimum, np.maximum)]
    return np.dstack(extremes).reshape(len(array), -1)


def _are_aligned(signals: list[Signal]) -> bool:
    """Whether the recordings are lively in the same places."""
    arrays = (torch.from_numpy(each.array).nan_to_num() for each in signals)
    changes = (each.diff(prepend=each[:, :1]).abs() for each in arrays)
    envelopes = torch.stack([functional.adaptive_avg_pool1d(each, 64).sum(dim=0) for each in changes])
    envelopes, count = functional.normalize(envelopes - envelopes.mean(dim=1, keepdim=True)), len(signals)
    return count > 1 and bool((envelopes.sum(dim=0).square().sum() - count) / (count * (count - 1)) > _ALIGNED)
