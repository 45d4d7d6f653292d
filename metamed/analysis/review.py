"""How far a support set bears itself out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from metamed.scorers.support import Support
from metamed.targets.base import Target
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.common.errors import counted, listed

_MOST_LINES = 20  # With more classes, a review gives their totals.
_MOST_ROWS, _BLOCKS = 500, 20  # For the interval of the accuracy.


@dataclass(frozen=True)
class Review:
    """How well a support set predicts itself. It prints as a short report.

    Attributes:
        classes: By class: whether it is `known` from training, its `examples`, how many were `held_out`, how many
            of those were `right`.
        doubtful: Examples that the others give to another class with a probability above 0.7: each one's `row` among
            the labelled support examples, its `label`, what it `looks_like`, that `probability`, and its `worth`. The
            least worthy come first.
    """

    classes: pd.DataFrame
    doubtful: pd.DataFrame

    @classmethod
    def of(
        cls, support: Support, held_out: HeldOut, calibration: Calibration, shots: dict[str, int], known: list[str]
    ) -> "Review":
        rows, names = held_out.rows, list(shots)
        probabilities, guesses = calibration.logits(held_out.scores).softmax(dim=1).max(dim=1)
        held = pd.DataFrame(
            {
                "row": rows - sum(example.description for example in support.examples),
                "label": [support.labels[row] for row in rows],
                "looks_like": [names[guess] for guess in guesses.tolist()],
                "probability": probabilities.numpy(),
            }
        )
        held["worth"] = worth(support, held_out)[held.row]
        right = (held.label == held.looks_like).groupby(held.label)
        classes = pd.DataFrame({"examples": pd.Series(shots), "held_out": right.size(), "right": right.sum()})
        classes = classes.fillna(0).astype(int).assign(known=classes.index.isin(known))
        doubtful = held[(held.label != held.looks_like) & (held.probability > 0.7)]
        return cls(classes, doubtful.sort_values("worth", ignore_index=True))

    def __str__(self) -> str:
        lines = []
        if len(shown := self.classes[self.classes.examples > 0]) > _MOST_LINES:
            shown = shown.sum().to_frame(f"{len(shown):,} classes").T.assign(known=shown.known.all())
        for name, row in shown.iterrows():
            estimate = (
                f"{row.right} of {row.held_out} right when left out" if row.held_out else "too few patients to test"
            )
            origin = "known from training" if row.known else "new"
            lines.append(f"{name} ({origin}): {counted(row.examples, 'example')}; {estimate}")
        unshown = self.classes[self.classes.examples == 0]
        for origin, rows in (
            ("Known from training", unshown.known),
            ("Known in other ways", ~unshown.known),
        ):
            if rows.any():
                names = listed(unshown.index[rows], 12 if rows.sum() <= _MOST_LINES else 3)
                lines.append(f"{origin}, with no example here: {names}")
        return "\n".join(lines)


def worth(support: Support, held_out: HeldOut) -> NDArray[np.float64]:
    """The leave-one-out margin of each example that is a patient's."""
    own, values = held_out.y.argmax(dim=1, keepdim=True), np.zeros(len(support.examples))
    rivals = held_out.scores.scatter(1, own, -np.inf).amax(dim=1)
    values[held_out.rows] = (held_out.scores.gather(1, own)[:, 0] - rivals).numpy()
    return values[support.patient_rows]


def measured_accuracy(target: Target, held: HeldOut) -> dict[str, float] | None:
    """The `value` of held-out accuracy, Wilson's 95% interval from `low` to `high`, and the number of `patients`."""
    if (found := _jackknife(target, held)) is None:
        return None
    value, size = min(found.value, 1.0), float(found.patients)
    if found.variance > 1e-12 < value * (1 - value):
        size = min(size, value * (1 - value) / found.variance)
    low, high = wilson(value, size, found.quantile)
    return {"value": value, "low": low, "high": high, "patients": found.patients}


def measured_error(target: Target, held: HeldOut) -> dict[str, float] | None:
    """The same for the mean error of numbers, with Student's interval."""
    if (found := _jackknife(target, held)) is None:
        return None
    error, half = -found.value, found.quantile * found.variance**0.5
    return {"value": error, "low": max(0.0, error - half), "high": error + half, "patients": found.patients}


class _Estimate(NamedTuple):
    value: float
    variance: float
    quantile: float
    patients: int


def _jackknife(target: Target, held: HeldOut) -> _Estimate | None:
    """The target's accuracy, and its variance when blocks of patients are left out. None with under 3 patients."""
    rows = np.random.default_rng(0).permutation(len(held.rows))[:_MOST_ROWS]
    patients = pd.factorize(held.units[rows])[0]
    if (count := len(set(patients))) < 3:
        return None
    blocks = min(count, _BLOCKS)
    parts = [rows, *(rows[patients % blocks != block] for block in range(blocks))]
    value, *others = (target.accuracy(held.scores[part], held.y[part]).item() for part in parts)
    quantile = float(scipy.special.stdtrit(blocks - 1, 0.975))
    return _Estimate(value, float((blocks - 1) * np.var(others)), quantile, count)


def wilson(share: float, size: float, quantile: float) -> tuple[float, float]:
    """Wilson's (1927) interval of a share among `size` independent cases."""
    pull = quantile**2 / size
    centre, half = (share + pull / 2) / (1 + pull), np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return float(centre - half), float(centre + half)
