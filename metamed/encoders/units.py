"""Noticing a table column that is in other units, or coded in another way, than in training."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamed.modules import Fitted
from tasksets.errors import InputError, listed

UNSEEN = -1  # The place of a category that training did not have.
_FEWEST_VALUES = 50  # With fewer, training says too little about a column to refuse anything.
Values = NDArray[np.float32]


class Units(Fitted):
    """What each column's training values were like: their categories, their codes or their range."""

    def fit(self, inputs: Values, columns: Iterable[str], categories: Mapping[str, list[str]]) -> None:
        self.facts = {
            name: {"place": place} | _expectation(values, categories.get(name))
            for place, name in enumerate(columns)
            if len(values := _present(inputs[:, place])) >= _FEWEST_VALUES
        }

    def check(self, inputs: Values, labels: NDArray[np.int64] | None) -> None:
        """Refuse the columns that do not fit. A rare disease may put one class far out of range, so a support set is
        refused only if every class is; what it shows is then ordinary for the queries too.
        """
        faults, widened = [], dict(self.facts)
        for name, known in self.facts.items():
            column = inputs[:, known["place"]]
            by_class = [column] if labels is None else [column[labels == label] for label in np.unique(labels)]
            sides = [_present(column)] if "codes" in known else [*filter(len, map(_present, by_class))]
            found = [_fault(values, known) for values in sides]
            if found and all(found):
                faults.append(f'Column "{name}" {found[0]}.')
            elif labels is not None and sides:
                widened[name] = _widened(known, np.concatenate(sides))
        if faults:
            remedy = "Convert to the units and codes of the training data, or empty the cells to count them as missing."
            raise InputError(" ".join([*faults, remedy]))
        if labels is not None:
            self.facts = widened


def _present(values: Values) -> Values:
    return values[~np.isnan(values)]


def _expectation(values: Values, categories: list[str] | None) -> dict[str, Any]:
    distinct, counts = np.unique(values, return_counts=True)
    # Values seen only once say that there are more to come (Good, 1953).
    closed = (counts == 1).sum() <= 0.01 * len(values)
    if categories is not None:
        return {"categories": categories, "closed": bool(closed and UNSEEN not in distinct)}
    if closed and 2 <= len(distinct) <= 8 and not (distinct % 1).any():
        return {"codes": distinct.tolist()}
    return {"range": np.quantile(values, [0.01, 0.99]).tolist()}


def _fault(values: Values, known: dict[str, Any]) -> str | None:
    if not len(values):
        return None
    if "categories" in known:
        wrong = known["closed"] and (values == UNSEEN).mean() > 0.5
        return f"holds mostly other categories than training's {listed(known['categories'])}" if wrong else None
    if "codes" in known:
        strange = ~np.isin(values, known["codes"])
        shifted = any(np.isin(values + step, known["codes"]).all() for step in (-1, 1))
        if strange.mean() > 0.25 or (strange.any() and shifted):
            return f"holds the code {values[strange][0]:g}, and training had {listed(map(int, known['codes']))}"
        return None
    low, high = known["range"]
    # A wrong unit is a factor, which takes a quantity that is always positive towards 0 and not below it.
    least = max(low - (high - low), low / 2) if low > 0 else low - (high - low)
    if low < high and ((values < least) | (values > high + (high - low))).mean() > 0.5:
        return f"is typically {np.median(values):.4g}, and in training ran from {low:.4g} to {high:.4g}"
    return None


def _widened(known: dict[str, Any], values: Values) -> dict[str, Any]:
    if "categories" in known:
        return known | {"closed": known["closed"] and UNSEEN not in values}
    if "codes" in known:
        return known | {"codes": sorted({*known["codes"], *values.tolist()})}
    return known | {"range": [min(known["range"][0], float(values.min())), max(known["range"][1], float(values.max()))]}
