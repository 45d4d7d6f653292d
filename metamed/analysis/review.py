"""How far a support set bears itself out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metamed.analysis.arrays import Floats
from metamed.scorers.support import Support
from metamed.targets.calibration import Calibration, HeldOut
from tasksets.common.errors import counted, listed

_MOST_LINES = 20  # With more classes, a review gives their totals.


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
        probabilities, guesses = calibration.logits(held_out.scores).softmax(dim=1).max(dim=1)
        held = pd.DataFrame(
            {
                "row": support.patient_rows.searchsorted(held_out.rows),
                "label": np.array(support.labels, object)[held_out.rows],
                "looks_like": np.array(list(shots), object)[guesses.numpy()],
                "probability": probabilities.numpy(),
            }
        )
        held["worth"] = worth(support, held_out)[held.row]
        is_right = held.label == held.looks_like
        right = is_right.groupby(held.label)
        classes = pd.DataFrame({"examples": pd.Series(shots), "held_out": right.size(), "right": right.sum()})
        classes = classes.fillna(0).astype(int).assign(known=classes.index.isin(known))
        doubtful = held[~is_right & (held.probability > 0.7)]
        return cls(classes, doubtful.sort_values("worth", ignore_index=True))

    def __str__(self) -> str:
        lines = []
        if len(shown := self.classes[self.classes.examples > 0]) > _MOST_LINES:
            shown = shown.sum().to_frame(f"{len(shown):,} classes").T.assign(known=shown.known.all())
        for name, row in shown.iterrows():
            tested = f"{row.right} of {row.held_out} right when left out"
            estimate = tested if row.held_out else "too few patients to test"
            origin = "known from training" if row.known else "new"
            lines.append(f"{name} ({origin}): {counted(row.examples, 'example')}; {estimate}")
        unshown = self.classes[self.classes.examples == 0]
        for is_other, rows in unshown.groupby(~unshown.known):
            names = listed(rows.index, 12 if len(rows) <= _MOST_LINES else 3)
            lines.append(f"Known {'in other ways' if is_other else 'from training'}, with no example here: {names}")
        return "\n".join(lines)


def worth(support: Support, held_out: HeldOut) -> Floats:
    """The leave-one-out margin of each example that is a patient's."""
    own = held_out.y.argmax(dim=1, keepdim=True)
    values = np.zeros(len(support.examples))
    rivals = held_out.scores.scatter(1, own, -np.inf).amax(dim=1)
    values[held_out.rows] = (held_out.scores.gather(1, own)[:, 0] - rivals).numpy()
    return values[support.patient_rows]
