"""Pictures, each with a question about it, as inputs."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.common.text import as_strings
from tasksets.inputs.base import Draft, Rows, Schema, Source
from tasksets.inputs.nested.pairs import Pairs
from tasksets.inputs.pictures import PictureSchema
from tasksets.inputs.sequences.notes import Notes
from tasksets.sheets.columns import Roles, matching
from tasksets.sheets.sheet import Sheet


class Questions(Pairs):
    """Pictures, with the text of a question beside each."""

    kind = "question"
    beside: Notes

    @property
    def schema(self) -> "QuestionSchema":
        return QuestionSchema(self.inputs.schema)

    def identifiers(self, rows: Rows, table: pd.DataFrame) -> dict[str, Any]:
        return super().identifiers(rows, table) | {"question": self.beside.at(rows)}

    def cases(self, rows: Rows) -> list[str | None]:
        pairs = zip(self.identities(rows), self.beside.at(rows), strict=True)
        return [picture and f"{picture} {question}" for picture, question in pairs]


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
            draft.found["input"] = draft.table.index.to_series()  # A picture has many answers.
        return draft

    def read(self, x: Any, options: Options) -> Draft:
        column, options = options.question or "question", replace(options, question=None)
        if isinstance(x, list) and x and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in x):
            draft = self.inner.read([picture for picture, _ in x], options)
            questions = pd.Series([question for _, question in x])
        elif found := matching(column, (draft := self.inner.read(x, options)).table):
            questions = draft.table[found]
        else:
            raise InputError(
                'This model needs a question with each picture. Give pairs, or a sheet with a column "question".'
            )
        return replace(draft, source=_asked(draft.source, questions, "The input"))


def _asked(pictures: Source, cells: pd.Series, name: str) -> Questions:
    if (bare := (questions := as_strings(cells)).isna()).any():
        raise InputError(f"{name} has no question at row {bare.idxmax()}. Fill in or remove each such row.")
    return Questions(pictures, Notes(questions.str.normalize("NFC").tolist()))
