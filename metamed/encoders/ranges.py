"""The ordinary values of a table's columns, by which other units, other codes and harmful gaps are noticed."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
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
        frame = pd.DataFrame(inputs, dtype=float)
        firm = (frame.count().to_numpy() >= _FEWEST_VALUES) & training
        bounds = np.where(firm, _bounds_of_many(frame), _bounds_of_few(frame))
        bounds[:, categorical] = np.nan
        self.metadata = KnownValues()
        for index in np.flatnonzero(firm | categorical):
            values, counts = distinct_values(inputs[:, index])
            # Values seen only once say that there are more to come (Good, 1953).
            complete = counts.sum() >= max(10, 100 * (counts == 1).sum())
            if complete and (categorical[index] or are_codes(values)):
                known = self.metadata.categories if categorical[index] else self.metadata.codes
                known[str(index)] = values[counts > 1].tolist()
        self.bounds = self.bounds.new_tensor(_rounded_outward(bounds))
        self.firm = torch.tensor(firm, device=self.firm.device)

    def outside(self, inputs: Values) -> Mask:
        """For each value, whether it is out of the ordinary."""
        if not self.bounds.numel():
            return np.zeros(inputs.shape, bool)
        low, least, high = self.bounds.numpy(force=True)
        strange = (inputs < low) | (inputs > high) | ((inputs > 0) & (inputs < least))
        for index, known in (self.metadata.codes | self.metadata.categories).items():
            strange[:, int(index)] = ~np.isin(inputs[:, int(index)], known)
        return strange & ~np.isnan(inputs)

    def weigh(self, inputs: Values, separation: np.ndarray) -> None:
        """Record which columns an answer needs, from how well each separates the classes of these rows, `[columns]`."""
        usually_filled = (~np.isnan(inputs)).mean(axis=0) >= _USUALLY_FILLED
        importance = usually_filled * separation / (separation.sum() + 1e-12)
        self.metadata = replace(self.metadata, importance=importance.round(5).tolist())

    def lacking(self, inputs: Values) -> Mask:
        """For each value, whether it is one of the gaps that leave its row with too little to answer from."""
        missing = np.isnan(inputs) * np.array(self.metadata.importance or 0.0)
        return (missing > 0) & (missing.sum(axis=1, keepdims=True) > _MOST_MISSING)

    def faults(self, inputs: Values, labels: Tensor | None) -> Iterator[tuple[int, str]]:
        """The indices of the columns that do not fit as a whole, each with what is wrong.

        A few strange queries may be rare patients. A rare disease may put a whole class of a support set, which has
        `labels`, far out of range, so its numbers are at fault only if every class's are.
        """
        strange = self.outside(inputs)
        for index in np.flatnonzero(strange.any(axis=0)).tolist():
            filled, firm = ~np.isnan(inputs[:, index]), self.firm[index]
            values, odd = inputs[filled, index], strange[filled, index]
            low, least, high = self.bounds[:, index].tolist()
            codes = self.metadata.codes.get(str(index), [])
            shifted = any(np.isin(values + step, codes).all() for step in (-1, 1))
            if labels is None:
                rows = len({row.tobytes() for row in inputs[strange[:, index]][:1000]})
                wrong = firm and (rows >= 3 if shifted else rows >= _FEWEST_ROWS and odd.mean() > 0.4)
            else:
                by_class = pd.Series(odd).groupby(labels.numpy(force=True)[filled]).mean()
                if firm:
                    wrong = shifted or (odd.mean() if codes else by_class.min()) > 0.4
                else:
                    wrong = least > 0 and odd.all() and len(by_class) > 1
            if wrong and self.metadata.categories.get(str(index)):
                yield index, "holds other categories than training had"
            elif wrong and codes:
                yield index, f"holds the code {values[odd][0]:g}, and training had {listed(map(int, codes))}"
            elif wrong:
                expected = f"{least if least > 0 else low:g} to {high:g}"
                yield index, f"holds values such as {np.median(values[odd]):.4g}, where {expected} was expected"

    def widen(self, inputs: Values) -> None:
        """Make these values ordinary, and those near them."""
        strange, known = self.outside(inputs), deepcopy(self.metadata)
        bounds = self.bounds.numpy(force=True).astype(float)
        for index in np.flatnonzero(strange.any(axis=0)):
            values = inputs[strange[:, index], index].tolist()
            known.categories.pop(str(index), None)
            if (codes := known.codes.pop(str(index), None)) and set(values).issubset(range(-19, 20)):
                known.codes[str(index)] = sorted({*codes, *values})
            low, least, high = bounds[:, index]
            margin = np.ptp([low, high, *values]) / 4
            halves = [value / 2 for value in values if value > 0]
            lowest = max(min(values) - margin, min(halves) if min(values) > 0 else -np.inf)
            widened = [[min(low, lowest)], [min([least, *halves])], [max(high, max(values) + margin)]]
            bounds[:, [index]] = _rounded_outward(np.array(widened))
        self.bounds, self.metadata = self.bounds.new_tensor(bounds), known


def distinct_values(column: Values) -> tuple[Values, np.ndarray]:
    """The values that a column has, sorted, and how often it has each."""
    return np.unique(column[~np.isnan(column)], return_counts=True)


def are_codes(distinct: Values) -> bool:
    """Whether a column's distinct values are a few whole numbers."""
    return 2 <= len(distinct) <= _MOST_CODES and not any(distinct % 1)


def _bounds_of_many(frame: pd.DataFrame) -> Values:
    """Bounds as far beyond the 1st and 99th percentiles as those are apart; or NaN, for none, if they meet."""
    low, high = frame.quantile([0.01, 0.99], interpolation="nearest").to_numpy()
    width = np.where(low < high, high - low, np.nan)
    # A wrong unit is a factor, which takes a quantity that is always positive towards 0 and not below it.
    least = np.maximum(low - width, np.where(low > 0, low / 2, -np.inf))
    return np.stack([least, 0 * width, high + width])


@np.errstate(all="ignore")
def _bounds_of_few(frame: pd.DataFrame) -> Values:
    """Student's prediction interval, of the values and, where all are positive, of their logarithms too."""
    # Equal values, such as one patient's at each visit, tell little of how far others reach.
    ordered = pd.DataFrame(np.sort(frame, axis=0))
    distinct = ordered.mask(ordered.diff() == 0)
    count, tail = distinct.count(), _FALSE_ALARMS / 2 / frame.shape[1]
    reach = -scipy.special.stdtrit(count - 1, tail) * np.sqrt(1 + 1 / count)

    def interval(values: pd.DataFrame) -> Values:
        mean, half, low, high = values.mean(), reach * values.std(), values.min(), values.max()
        return np.stack([np.minimum(mean - half, 2 * low - high), np.maximum(mean + half, 2 * high - low)])

    low, high = interval(distinct)
    smallest, mean = distinct.min(), distinct.mean()
    least, most = np.where(smallest > 0, np.exp(interval(np.log(distinct)).clip(-60, 60)), [[0.0], [-np.inf]])
    # Values that spread down to near 0, such as shares, may come nearer still.
    near_zero = (mean < 2.5 * distinct.std(ddof=0)) & (smallest < mean / 4)
    least = np.where(near_zero, np.minimum(least, tail * distinct.max().clip(0)), least)
    return np.stack([low, least, np.maximum(high, most)])


@np.errstate(all="ignore")
def _rounded_outward(bounds: Values) -> Values:
    """The bounds, rounded outward to steps of about a tenth of the range, but to at least one digit."""
    step = 10 ** np.floor(np.log10(np.minimum((bounds[2] - bounds[0]) / 4, abs(bounds))))
    upward = np.array([[-1], [-1], [1]])
    return np.where(bounds == 0, 0, upward * np.ceil(upward * bounds / step - 1e-5) * step)
