"""Pictures, each with a question about it, as inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.common.text import as_strings
from tasksets.inputs.base import Draft, Rows, Schema, Source
from tasksets.inputs.pictures import PictureSchema
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.sheet import Sheet


class Questions(Source):
    """A question for each input of `pictures`."""

    kind = "question"

    def __init__(self, pictures: Source, questions: Sequence[str]) -> None:
        self.pictures, self.questions = pictures, list(questions)

    def __len__(self) -> int:
        return len(self.questions)

    def load(self, row: int) -> tuple[Any, str]:
        return self.pictures.load(row), self.questions[row]

    @property
    def schema(self) -> "QuestionSchema":
        return QuestionSchema(self.pictures.schema)

    def concatenate(self, sources: Sequence["Questions"]) -> "Questions":
        questions = [question for source in sources for question in source.questions]
        return Questions(self.pictures.joined([source.pictures for source in sources[1:]]), questions)

    def identifiers(self, rows: Rows, table: pd.DataFrame) -> dict[str, Any]:
        return super().identifiers(rows, table) | {"question": [self.questions[row] for row in rows]}

    def take(self, rows: Rows) -> "Questions":
        return Questions(self.pictures.take(rows), [self.questions[row] for row in rows])

    def keys(self, rows: Rows) -> list[str]:
        pairs = zip(self.pictures.keys(rows), rows, strict=True)
        return [digest_of(f"{key} {self.questions[row]}") for key, row in pairs]

    def identities(self, rows: Rows) -> list[str | None]:
        """The picture's alone, so that all questions about one stay on one side."""
        return self.pictures.identities(rows)

    def cases(self, rows: Rows) -> list[str | None]:
        return [each and f"{each} {self.questions[row]}" for each, row in zip(self.identities(rows), rows, strict=True)]


@register(Questions.kind)
@dataclass(frozen=True)
class QuestionSchema(Schema):
    """Reads sheets of paths and questions, or a list of `(picture, question)` pairs."""

    default_encoder = "question"
    noun, description = "question", "pictures with questions"
    turn, baggable, has_prevalence = 1, False, False
    keywords = ("question",)
    inner: Schema

    @property
    def fields(self) -> dict[str, str]:
        return self.inner.fields | {"question": "text"}

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        has_questions = "question" in roles.taken or roles.spelled("question")
        if not has_questions or (draft := PictureSchema.claim(sheet, roles, options)) is None:
            return None
        if column := roles.settle("question"):
            draft.source = _asked(draft.source, draft.table[column], sheet.name)
            draft.found["input"] = pd.Series(draft.table.index, draft.table.index)  # A picture has many answers.
        return draft

    def read(self, x: Any, options: Options) -> Draft:
        column, options = options.question or "question", replace(options, question=None)
        if isinstance(x, list) and x and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in x):
            draft = self.inner.read([picture for picture, _ in x], options)
            questions = pd.Series([question for _, question in x])
        elif found := matching(column, (draft := self.inner.read(x, options)).table.columns):
            questions = draft.table[found]
        else:
            raise InputError(
                'This model needs a question with each picture. Give pairs, or a sheet with a column "question".'
            )
        return replace(draft, source=_asked(draft.source, questions, "The input"))


def _asked(pictures: Source, cells: pd.Series, name: str) -> Questions:
    if (bare := (questions := as_strings(cells)).isna()).any():
        raise InputError(f"{name} has no question at row {bare.idxmax()}. Fill in or remove each such row.")
    return Questions(pictures, questions.str.normalize("NFC").tolist())
