"""Episodes with each method's answers: what every figure of a report is computed from."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm

from metamed.core import distributed
from tasksets.inputs.base import Rows


class Answers(NamedTuple):
    """One method's answers to an episode's queries, `[queries, columns]`.

    For classes and findings the values are probabilities. Other tasks say what their columns are.
    """

    classes: list[str]
    values: NDArray[np.float64]
    calibrated: bool = False


@dataclass
class Trial:
    """`support` and `query` are rows of the evaluated cohort. `answers` has an entry a seed under each method.

    Trials of one `task`, such as a site, are averaged first, and then the tasks weigh equally. `number` counts
    the episodes of one sampler.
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
    def kind(self) -> tuple[str, int]:
        return self.task, self.shots

    @property
    def seed(self) -> int:
        """What settles a method's randomness here, whatever else is evaluated and in whichever process."""
        return zlib.crc32(f"{self.base_seed} {self.task} {self.shots} {self.number}".encode())

    def add(self, method: str, answers: Answers) -> None:
        self.answers.setdefault(method, []).append(answers)


def answered(trials: list[Trial], ask: Callable[[Trial], Iterable[tuple[str, Answers]]]) -> list[Trial]:
    """The trials, with each method's answers added. Several processes take a share each."""
    own = range(distributed.rank(), len(trials), distributed.size())
    found = {index: list(ask(trials[index])) for index in tqdm(own, "Evaluating", disable=None, leave=False)}
    if distributed.size() > 1:
        message = bytearray(json.dumps(found, default=np.ndarray.tolist).encode())
        sent = distributed.gather({str(distributed.rank()): torch.frombuffer(message, dtype=torch.uint8)})
        found = {
            int(index): [(method, Answers(names, np.array(values), flag)) for method, (names, values, flag) in pairs]
            for each in sent.values()
            for index, pairs in json.loads(each.numpy().tobytes()).items()
        }
    for index, trial in enumerate(trials):
        for method, answers in found[index]:
            trial.add(method, answers)
    return trials
