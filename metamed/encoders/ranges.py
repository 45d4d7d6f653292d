"""The ordinary values of a table's columns, by which other units, other codes and harmful gaps are noticed."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

from metamed.nn.fitted import Fitted
from tasksets.common.errors import listed

Values = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

_FEWEST_VALUES = 50  # With fewer, training says too little about a column to refuse queries.
_FEWEST_ROWS = 5  # So many patients are not all rare in the same way.
_MOST_CODES = 8
_FALSE_ALARMS = 0.02  # The share of ordinary rows that bounds from few values may flag.
_USUALLY_FILLED = 0.9  # A column that the examples have less often than this may be empty.
_MOST_MISSING = 0.25  # The share of what separates the classes that a row may lack.


@dataclass(frozen=True)
class KnownValues:
    """What is known of some columns, each under its index as text.

    Attributes:
        codes, categories: All of a column's values, if no others are to be expected.
        importance: For each column that is usually filled, its share of all that separates the classes.
    """

    codes: dict[str, list[float]] = field(default_factory=dict)
    categories: dict[str, list[float]] = field(default_factory=dict)
    importance: list[float] = field(default_factory=list)


class Ranges(Fitted):
    """The values that are ordinary for each column. All methods take rows `[n, columns]`, NaN where missing.

    Attributes:
        bounds: `[3, columns]`: the least value, the least positive value and the greatest. They lie well outside the
            values seen and are rounded, so that none is a patient's.
        firm: `[columns]`: whether training had enough values of the column to refuse queries by.
    """

    metadata: KnownValues = KnownValues()
    bounds: Tensor
    firm: Tensor

    def __init__(self) -> None:
        super().__init__("bounds", "firm")

    def fit(self, inputs: Values, categorical: Mask, training: bool) -> None:
        """Learn the ranges from training's rows or, failing those, from a support set's."""
        firm = ((~np.isnan(inputs)).sum(axis=0) >= _FEWEST_VALUES) & training
        bounds = np.where(firm, _bounds_of_many(inputs), _bounds_of_few(inputs))
        bounds[:, categorical] = np.nan
        known = KnownValues()
        for index in np.flatnonzero(firm | categorical):
            values, counts = np.unique(_present(inputs[:, index]), return_counts=True)
            # Values seen only once say that there are more to come (Good, 1953).
            if counts.sum() < 10 or (counts == 1).sum() > 0.01 * counts.sum():
                continue
            if categorical[index]:
                known.categories[str(index)] = values[counts > 1].tolist()
            elif 2 <= len(values) <= _MOST_CODES and not (values % 1).any():
                known.codes[str(index)] = values[counts > 1].tolist()
        self.metadata = known
        self.bounds = torch.tensor(_rounded_outward(bounds), dtype=torch.float32, device=self.bounds.device)
        self.firm = torch.tensor(firm, device=self.firm.device)

    def outside(self, inputs: Values) -> Mask:
        """For each value, whether it is out of the ordinary."""
        if not self.bounds.numel():
            return np.zeros(inputs.shape, bool)
        low, least, high = self.bounds.numpy(force=True)
        strange = (inputs < low) | (inputs > high) | ((inputs > 0) & (inputs < least))
        for index, known in (self.metadata.codes | self.metadata.categories).items():
            column = inputs[:, int(index), None]
            strange[:, int(index)] = ~((column == known) | np.isnan(column)).any(axis=1)
        return strange

    def weigh(self, inputs: Values, separation: Values) -> None:
        """Record which columns an answer needs, from how well each separates the classes of these rows, `[columns]`."""
        usually_filled = (~np.isnan(inputs)).mean(axis=0) >= _USUALLY_FILLED
        importance = usually_filled * separation.astype(float) / (separation.sum() + 1e-12)
        self.metadata = replace(self.metadata, importance=importance.round(5).tolist())

    def lacking(self, inputs: Values) -> Mask:
        """For each value, whether it is one of the gaps that leave its row with too little to answer from."""
        missing = np.isnan(inputs) * np.array(self.metadata.importance or 0.0)
        return (missing > 0) & (missing.sum(axis=1, keepdims=True) > _MOST_MISSING)

    def faults(self, inputs: Values, labels: NDArray[np.int64] | None) -> dict[int, str]:
        """The indices of the columns that do not fit as a whole, each with what is wrong.

        A few strange queries may be rare patients. A rare disease may put a whole class of a support set, which has
        `labels`, far out of range, so its numbers are at fault only if every class's are.
        """
        strange, faults = self.outside(inputs), {}
        for index in np.flatnonzero(strange.any(axis=0)).tolist():
            filled = ~np.isnan(inputs[:, index])
            values, odd = inputs[filled, index], strange[filled, index]
            codes, categories = self.metadata.codes.get(str(index), []), self.metadata.categories.get(str(index))
            shifted = bool(codes) and any(np.isin(values + step, codes).all() for step in (-1, 1))
            if labels is None:
                rows = len({row.tobytes() for row in inputs[strange[:, index]][:1000]})
                wrong = self.firm[index] and (rows >= 3 if shifted else rows >= _FEWEST_ROWS and odd.mean() > 0.4)
            elif self.firm[index]:
                groups = np.zeros(len(odd), int) if codes else labels[filled]
                wrong = shifted or all(odd[groups == each].mean() > 0.4 for each in set(groups))
            else:
                wrong = self.bounds[1, index] > 0 and odd.all() and len(set(labels[filled])) > 1
            if wrong and categories:
                faults[index] = "holds other categories than training had"
            elif wrong and codes:
                faults[index] = f"holds the code {values[odd][0]:g}, and training had {listed(map(int, codes))}"
            elif wrong:
                low, least, high = self.bounds[:, index].tolist()
                expected = f"{least if least > 0 else low:g} to {high:g}"
                faults[index] = f"holds values such as {np.median(values[odd]):.4g}, where {expected} was expected"
        return faults

    def widen(self, inputs: Values) -> None:
        """Make these values ordinary, and those near them."""
        if not (strange := self.outside(inputs)).any():
            return
        bounds = self.bounds.numpy(force=True).astype(float)
        known = replace(self.metadata, codes=dict(self.metadata.codes), categories=dict(self.metadata.categories))
        for index in np.flatnonzero(strange.any(axis=0)):
            values = inputs[strange[:, index], index].astype(float)
            known.categories.pop(str(index), None)
            if (codes := known.codes.pop(str(index), None)) and not (values % 1).any() and abs(values).max() < 20:
                known.codes[str(index)] = sorted({*codes, *values.tolist()})
            low, least, high = bounds[:, index]
            margin = np.ptp([low, high, *values]) / 4
            lowest = max(values.min() - margin, values.min() / 2 if values.min() > 0 else -np.inf)
            widened = [min(low, lowest), min([least, *values[values > 0] / 2]), max(high, values.max() + margin)]
            bounds[:, index] = _rounded_outward(np.array(widened)[:, None])[:, 0]
        self.bounds, self.metadata = self.bounds.new_tensor(bounds), known


def _present(values: Values) -> Values:
    return values[~np.isnan(values)]


def _bounds_of_many(inputs: Values) -> Values:
    """Bounds as far beyond the 1st and 99th percentiles as those are apart; or NaN, for none, if they meet."""
    last = (~np.isnan(inputs)).sum(axis=0) - 1
    low, high = np.take_along_axis(np.sort(inputs, axis=0), np.rint([0.01 * last, 0.99 * last]).astype(int), axis=0)
    width = np.where(low < high, high.astype(float) - low, np.nan)
    # A wrong unit is a factor, which takes a quantity that is always positive towards 0 and not below it.
    least = np.maximum(low - width, np.where(low > 0, low / 2, -np.inf))
    return np.stack([least, 0 * width, high + width])


def _bounds_of_few(inputs: Values) -> Values:
    """Student's prediction interval, of the values and, where all are positive, of their logarithms too."""
    ordered = np.sort(inputs, axis=0).astype(float)
    # Equal values, such as one patient's at each visit, tell little of how far others reach.
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    count, tail = (~np.isnan(ordered)).sum(axis=0), _FALSE_ALARMS / 2 / inputs.shape[1]
    with np.errstate(all="ignore"):
        reach = -scipy.special.stdtrit(count - 1, tail) * np.sqrt(1 + 1 / count)

        def interval(values: Values) -> Values:
            mean = np.nansum(values, axis=0) / count
            half = reach * np.sqrt(np.nansum((values - mean) ** 2, axis=0) / (count - 1))
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
            return np.stack([np.minimum(mean - half, 2 * low - high), np.maximum(mean + half, 2 * high - low)])

        low, high = interval(ordered)
        least, most = np.where(ordered[0] > 0, np.exp(interval(np.log(ordered)).clip(-60, 60)), [[0.0], [-np.inf]])
        # Values that spread down to near 0, such as shares, may come nearer still.
        mean, square = (np.nansum(ordered**power, axis=0) / count for power in (1, 2))
        near_zero = (mean < 2.5 * np.sqrt(square - mean**2)) & (ordered[0] < mean / 4)
        least = np.where(near_zero, np.minimum(least, tail * np.fmax.reduce(ordered).clip(0)), least)
    return np.stack([low, least, np.maximum(high, most)])


def _rounded_outward(bounds: Values) -> Values:
    """The bounds, rounded outward to steps of about a tenth of the range, but to at least one digit."""
    with np.errstate(all="ignore"):
        step = 10 ** np.floor(np.log10(np.minimum((bounds[2] - bounds[0]) / 4, abs(bounds))))
        upward = np.array([[-1], [-1], [1]])
        return np.where(bounds == 0, 0, upward * np.ceil(upward * bounds / step - 1e-5) * step)
