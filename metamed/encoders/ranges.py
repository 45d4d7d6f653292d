"""Noticing a table column that is in other units, or coded in another way, than in training."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamed.core.modules import Fitted
from tasksets.common.errors import InputError, listed

UNSEEN = -1  # The place of a category that training did not have.
_FEWEST_VALUES = 50  # With fewer, training says too little about a column to refuse anything.
Values = NDArray[np.float32]


class Ranges(Fitted):
    """What each column's training values were like: their categories, their codes or their range."""

    def fit(self, inputs: Values, columns: Iterable[str], categories: Mapping[str, list[str]]) -> None:
        self.facts = {
            name: {"place": place} | _expectation(values, categories.get(name))
            for place, name in enumerate(columns)
            if len(values := _present(inputs[:, place])) >= _FEWEST_VALUES
        }

    def check_ranges(self, inputs: Values, labels: NDArray[np.int64] | None) -> None:
        """Refuse the columns that do not fit. A rare disease may put one class far out of range, so a support set's
        numbers are refused only if every class's are.
        """
        faults = []
        for name, known in self.facts.items():
            column = inputs[:, known["place"]]
            by_class = [column] if labels is None or "codes" in known else [column[labels == c] for c in set(labels)]
            found = [_fault(values, known) for values in map(_present, by_class) if len(values)]
            if found and all(found):
                faults.append(f'Column "{name}" {found[0]}.')
        if faults:
            raise InputError(
                f"{' '.join(faults)} Convert to the units and codes of the training data, or empty the cells to count "
                "them as missing. If the values are right, show such a case in the support set, beside ordinary ones."
            )

    def widen_ranges(self, inputs: Values) -> None:
        columns = {name: _present(inputs[:, known["place"]]) for name, known in self.facts.items()}
        self.facts = self.facts | {
            name: _widened(self.facts[name], each) for name, each in columns.items() if len(each)
        }

    def out_of_range(self, inputs: Values) -> NDArray[np.bool_]:
        strange = [_strange(inputs[:, known["place"]], known) for known in self.facts.values()]
        return np.any([np.zeros(len(inputs), bool), *strange], axis=0)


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


def _strange(values: Values, known: dict[str, Any]) -> NDArray[np.bool_]:
    if "categories" in known:
        return (values == UNSEEN) & known["closed"]
    if "codes" in known:
        return ~np.isin(values, known["codes"]) & ~np.isnan(values)
    low, high = known["range"]
    # A wrong unit is a factor, which takes a quantity that is always positive towards 0 and not below it.
    least = max(low - (high - low), low / 2) if low > 0 else low - (high - low)
    return ((values < least) | (values > high + (high - low))) & (low < high)


def _fault(values: Values, known: dict[str, Any]) -> str | None:
    strange = _strange(values, known)
    shifted = "codes" in known and any(np.isin(values + step, known["codes"]).all() for step in (-1, 1))
    if strange.mean() <= (0 if shifted else 0.4):
        return None
    if "categories" in known:
        return f"holds other categories than training's {listed(known['categories'])}"
    if "codes" in known:
        return f"holds the code {values[strange][0]:g}, and training had {listed(map(int, known['codes']))}"
    low, high = known["range"]
    return f"holds values such as {np.median(values[strange]):.4g}, and in training ran from {low:.4g} to {high:.4g}"


def _widened(known: dict[str, Any], values: Values) -> dict[str, Any]:
    if "categories" in known:
        return known | {"closed": known["closed"] and UNSEEN not in values}
    if "codes" in known:
        return known | {"codes": sorted({*known["codes"], *values.tolist()})}
    return known | {"range": [min(known["range"][0], float(values.min())), max(known["range"][1], float(values.max()))]}
