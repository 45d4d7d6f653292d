"""A predictor of a table's rows, distilled into a list of rules that a person can read and apply."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metamed.analysis.arrays import Flags, Floats, some_rows
from metamed.encoders import Tabular
from tasksets.cohort import Cohort
from tasksets.common.errors import InputError, counted
from tasksets.inputs.base import Rows

_MOST_ROWS = 5000
_MOST_CONDITIONS = 2000
# What a rule must cover. With less, it would describe single patients.
_FEWEST_ROWS = 5
_LEAST_SHARE = 0.02


class Condition(NamedTuple):
    """A test of one column, which a missing value never meets."""

    column: str
    relation: str  # "<=", ">", "is" or "is not"
    value: float | str

    def met(self, frame: pd.DataFrame) -> Flags:
        values = frame[self.column].str.casefold() if isinstance(self.value, str) else frame[self.column]
        compare = {"<=": values.le, ">": values.gt, "is": values.eq, "is not": values.ne}[self.relation]
        return (compare(self.value) & values.notna()).to_numpy()

    def __str__(self) -> str:
        return f"{self.column} {self.relation} {self.value if isinstance(self.value, str) else format(self.value, 'g')}"


Conditions = tuple[Condition, ...]


class Rule(NamedTuple):
    """One line of a rule list.

    Attributes:
        conditions: All must hold. The last rule has none.
        rows, agreement: How many rows it decided, and on what share of those the predictor agrees.
        prototype: The most typical of the rows on which it agrees, as a position in the cohort.
    """

    conditions: Conditions
    label: str
    rows: int
    agreement: float
    prototype: int


@dataclass(frozen=True)
class RuleList:
    """The first rule whose conditions a row meets decides it. It prints as it is read, with inputs counted from 1.

    Attributes:
        prototypes: Each rule's prototype patient, with the columns that the rules use.
    """

    rules: tuple[Rule, ...]
    prototypes: pd.DataFrame
    predictor: Any = field(repr=False)

    def predict(self, x: Any) -> list[str]:
        frame = _frame(self.predictor, self.predictor.read(x))
        return [self.rules[number].label for number in _deciding([rule.conditions for rule in self.rules], frame)]

    def agreement(self, x: Any) -> float:
        """The share of inputs on which the rules answer as the predictor does."""
        return float(np.mean(np.array(self.predict(x)) == self.predictor.predict(x)))

    def __str__(self) -> str:
        lines: list[str] = []
        for rule in self.rules:
            test = f"{'else if' if lines else 'if'} {' and '.join(map(str, rule.conditions))}"
            start = test if rule.conditions else "otherwise"
            evidence = f"{counted(rule.rows, 'row')}, {rule.agreement:.0%} as the predictor"
            lines.append(f"{start}: {rule.label}  ({evidence}; typical: input {rule.prototype + 1})")
        return "\n".join([*lines, "A missing value meets no condition."])


def distil(predictor: Any, cohort: Cohort, most: int) -> RuleList:
    """Greedily: each rule, of one or two conditions, is the one whose rows are surest to be of one class."""
    if most < 1 or len(cohort) < 2 * _FEWEST_ROWS:
        raise InputError(f"Ask for at least 1 rule, and give at least {2 * _FEWEST_ROWS} rows. They need no labels.")
    rows = np.sort(some_rows(len(cohort), _MOST_ROWS))
    frame = _frame(predictor, cohort := cohort.take(rows))
    y = np.array(predictor.predict(cohort))[:, None] == predictor.classes
    chosen = _chosen(frame, y, most)
    deciding = _deciding(chosen, frame)
    vectors = predictor.learner.embed(cohort).numpy(force=True)
    rules = []
    for number, conditions in enumerate(chosen):
        decided = np.flatnonzero(deciding == number)
        label = _commonest(y[decided])
        agreed = decided[y[decided, label]]
        typical = agreed[np.square(vectors[agreed] - vectors[agreed].mean(axis=0)).sum(axis=1).argmin()]
        agreement = len(agreed) / len(decided)
        rules.append(Rule(conditions, predictor.classes[label], len(decided), agreement, int(rows[typical])))
    used = list(dict.fromkeys(each.column for conditions in chosen for each in conditions))
    return RuleList(tuple(rules), frame.set_axis(rows).loc[[rule.prototype for rule in rules], used], predictor)


def _chosen(frame: pd.DataFrame, y: Flags, most: int) -> list[Conditions]:
    """The conditions of each rule, for rows of the classes `y [n, classes]`. The last rule has none."""
    conditions = list(_conditions(frame))
    left = np.ones(len(frame), bool)
    met = np.array([left, *(each.met(frame) for each in conditions)])
    chosen: list[Conditions] = []
    labels = []
    while len(chosen) < most and (pair := _best(met[:, left], y[left], len(frame), most - len(chosen))):
        chosen.append(tuple(conditions[index - 1] for index in sorted(set(pair)) if index))
        meets = met[list(pair)].all(axis=0)
        labels.append(_commonest(y[left & meets]))
        left &= ~meets
    while labels and labels.pop() == _commonest(y[left]):  # Such a rule changes no answer.
        chosen.pop()
    return [*chosen, ()]


def _commonest(y: Flags) -> int:
    return int(y.sum(axis=0).argmax())


def _best(met: Flags, y: Flags, total: int, rules_left: int) -> tuple[int, int] | None:
    """The two rows of `met [conditions, n]` whose conjunction leaves the classes purest. The first always holds."""
    each = met.astype(np.float32)
    promising = np.union1d([0], np.argsort(-_gains(each @ y, y, total, 1), kind="stable")[:100])
    pairs = _gains(np.stack([each[promising][:, own] @ each[:, own].T for own in y.T], axis=-1), y, total, rules_left)
    single = pairs[0]
    if pairs.max() <= 0:
        return None
    first, second = np.unravel_index(pairs.argmax(), pairs.shape)
    return (int(promising[first]), int(second)) if pairs.max() > 1.1 * single.max() else (0, int(single.argmax()))


def _gains(inside: np.ndarray, y: Flags, total: int, rules_left: int) -> Floats:
    """The fall in Gini impurity, from the counts by class inside each rule. Its own errors are final, and those
    outside it can still be mended, so they count for less while more rules may follow.
    """

    def impurity(counts: np.ndarray) -> Floats:
        size = counts.sum(axis=-1)
        return size - np.square(counts, dtype=float).sum(axis=-1) / size.clip(1)

    size = inside.sum(axis=-1)
    everyone = y.sum(axis=0)
    mendable = rules_left**-0.5
    gains = mendable * (impurity(everyone) - impurity(everyone - inside)) - impurity(inside)
    fewest = max(_FEWEST_ROWS, _LEAST_SHARE * total)
    return np.where((size >= fewest) & (len(y) - size >= fewest), gains - 1e-6, 0)


def _conditions(frame: pd.DataFrame) -> Iterator[Condition]:
    cuts = np.clip(_MOST_CONDITIONS // (2 * frame.shape[1]), 1, 9)
    for name, column in frame.items():
        if column.dtype.kind != "f":
            values = column.str.casefold().value_counts().index[:cuts]
            yield from (Condition(name, relation, value) for relation in ("is", "is not") for value in values)
        elif len(filled := column.dropna()):
            found = np.quantile(filled, np.arange(1, cuts + 1) / (cuts + 1), method="lower")
            # The rule that is printed is the rule that is applied.
            bounds = sorted({float(f"{value:.6g}") for value in found})
            yield from (Condition(name, relation, value) for relation in ("<=", ">") for value in bounds)
            if 2 < filled.nunique() <= 8 and not (filled % 1).any():
                yield from (Condition(name, "is", value) for value in sorted(filled.unique().tolist()))


def _deciding(rules: list[Conditions], frame: pd.DataFrame) -> Rows:
    """For each row, the number of the first rule whose conditions it meets."""
    always = np.ones(len(frame), bool)
    return np.argmax([np.all([always, *(each.met(frame) for each in rule)], axis=0) for rule in rules], axis=0)


def _frame(predictor: Any, cohort: Cohort) -> pd.DataFrame:
    if not isinstance(encoder := predictor.learner.encoder, Tabular):
        raise InputError("Rules are for predictors of a table's rows. Use nearest to explain other predictions.")
    return encoder.frame(cohort)
