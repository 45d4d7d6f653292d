"""Pictures, each with a question about it, as inputs."""

import hashlib
from collections.abc import Sequence

import pandas as pd

from tasksets.common.errors import InputError
from tasksets.inputs.base import Kind, Rows, Source


class Questions(Source):
    """A question for each input of `pictures`."""

    kind: Kind = "question"

    def __init__(self, pictures: Source, questions: Sequence[str]) -> None:
        self.pictures, self.questions = pictures, list(questions)

    def __len__(self) -> int:
        return len(self.questions)

    def take(self, rows: Rows) -> "Questions":
        return Questions(self.pictures.take(rows), [self.questions[row] for row in rows])

    def keys(self, rows: Rows) -> list[str]:
        pairs = zip(self.pictures.keys(rows), rows, strict=True)
        return [hashlib.sha256(f"{key} {self.questions[row]}".encode()).hexdigest()[:32] for key, row in pairs]

    def identities(self, rows: Rows) -> list[str | None]:
        """The picture's alone, so that all questions about one stay on one side."""
        return self.pictures.identities(rows)


def asked(pictures: Source, questions: pd.Series, name: str) -> Questions:
    if (bare := questions.isna()).any():
        raise InputError(f"{name} has no question at row {bare.idxmax()}. Fill in or remove each such row.")
    return Questions(pictures, questions.tolist())
