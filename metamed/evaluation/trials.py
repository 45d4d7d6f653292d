"""Episodes with each method's answers: what every figure of a report is computed from."""

import json
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm.auto import tqdm

from metamed.core import distributed
from tasksets.inputs.base import Rows


class Answers(NamedTuple):
    """One method's answers to an episode's queries.

    Attributes:
        classes: The outputs: classes, findings or organs.
        values: For classes and findings, probabilities `[queries, outputs]`. Other labels have several numbers for
            each output, `[queries, outputs, numbers]`.
        calibrated: Whether the probabilities claim to be believed.
        called: `[queries, outputs]`, true where `predict` answers with the output. Without it, the likeliest class is
            the answer.
        sets: `[queries, outputs]`, true where the class is in the query's prediction set.
        flagged: `[queries]`, true where the predictor calls the input unusual.
    """

    classes: list[str]
    values: NDArray[np.float64]
    calibrated: bool = False
    called: NDArray[np.bool_] | None = None
    sets: NDArray[np.bool_] | None = None
    flagged: NDArray[np.bool_] | None = None

    @property
    def decisions(self) -> NDArray[np.bool_]:
        """`called`, or else the likeliest class of each query."""
        if self.called is not None:
            return self.called
        return self.values.argmax(axis=1)[:, None] == np.arange(len(self.classes))

    @property
    def guesses(self) -> NDArray[np.str_]:
        """The class that each query was called."""
        called = self.decisions
        return np.where(called.any(axis=1), np.take(self.classes, called.argmax(axis=1)), "(none)")

    def aligned(self, array: np.ndarray, outputs: Collection[str], absent: float = 0) -> np.ndarray:
        """An `array [queries, classes, ...]` with a column for each of `outputs`. Those it lacks are `absent`."""
        columns = pd.Index(self.classes).get_indexer(outputs)  # -1 for one that it lacks, which is the column added.
        return np.insert(array, len(self.classes), absent, axis=1)[:, columns]


@dataclass
class Trial:
    """An episode and the answers to it.

    Attributes:
        support, query: Rows of the evaluated cohort.
        task: Trials of one task, such as a site, are averaged first, and then the tasks weigh equally.
        number: Counts the episodes of one sampler.
        answers: Under each method, an entry for each seed.
    """

    shots: int
    support: Rows
    query: Rows
    task: str = ""
    calibrated: bool = False
    number: int = 0
    base_seed: int = 0
    answers: dict[str, list[Answers]] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        """The seed of a method's randomness here, whatever else is evaluated and in whichever process."""
        return zlib.crc32(f"{self.base_seed} {self.task} {self.shots} {self.number}".encode())


def answered(trials: list[Trial], ask: Callable[[Trial], Iterable[tuple[str, Answers]]]) -> list[Trial]:
    """The trials, with each method's answers added. Several processes take some each."""
    own = range(distributed.rank(), len(trials), distributed.size())
    found = {index: list(ask(trials[index])) for index in tqdm(own, "Evaluating", disable=None, leave=False)}
    if distributed.size() > 1:
        for sent in distributed.exchange({"answers": json.dumps(found, default=np.ndarray.tolist)}):
            for index, pairs in json.loads(sent["answers"]).items():
                found[int(index)] = [(method, _from_json(*fields)) for method, fields in pairs]
    for index, pairs in found.items():
        for method, answers in pairs:
            trials[index].answers.setdefault(method, []).append(answers)
    return trials


def _from_json(classes: list[str], values: list, calibrated: bool, *marks: list | None) -> Answers:
    return Answers(classes, np.array(values), calibrated, *(None if each is None else np.array(each) for each in marks))
