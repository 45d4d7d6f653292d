"""Episodes with each method's answers: what every figure of a report is computed from."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasksets.sources.base import Rows

Chances = NDArray[np.float64]


class Answers(NamedTuple):
    """One method's probabilities for an episode's queries, `[queries, classes]`."""

    classes: list[str]
    chances: Chances
    calibrated: bool = False


@dataclass
class Trial:
    """`support` and `query` are rows of the evaluated cohort. `answers` has an entry a seed under each method.

    Trials of one `task`, such as a site, are averaged first, and then the tasks weigh equally.
    """

    shots: int
    support: Rows
    query: Rows
    task: str = ""
    answers: dict[str, list[Answers]] = field(default_factory=dict)

    def add(self, method: str, answers: Answers) -> None:
        self.answers.setdefault(method, []).append(answers)
