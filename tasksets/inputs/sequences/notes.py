"""Free text, such as clinical notes and reports, as inputs."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tasksets.common.cache import digest_of
from tasksets.common.errors import InputError, counted
from tasksets.common.faults import for_all
from tasksets.common.options import Options
from tasksets.common.registry import register
from tasksets.common.text import read_text
from tasksets.inputs.base import Draft, Rows
from tasksets.inputs.files.listings import FileSchema
from tasksets.inputs.lists import ListSource
from tasksets.sheets.columns import Roles, loose, matching, named
from tasksets.sheets.sheet import Sheet, is_sheet

MAX_CHARACTERS = 1_000_000
_EXCEL_CELL = 32_767
_TELLING = 100  # Shorter notes, such as "No acute findings.", are the same for many patients.
_CALLED = ("text", "note", "notes", "notetext", "report", "reporttext", "transcription", "narrative")


@dataclass(frozen=True, eq=False, repr=False)
class Notes(ListSource):
    """A text for each sample. `column` is what their sheet calls them.

    A note that could not be read is held as its `InputError`, which `load` raises. So the others can be answered.
    """

    kind = "text"
    column: str = "text"

    @property
    def schema(self) -> "NoteSchema":
        return NoteSchema(self.column)

    def load(self, row: int) -> str:
        if isinstance(note := self.items[row], InputError):
            raise note
        return note

    def keys(self, rows: Rows) -> list[str]:
        return list(map(digest_of, for_all(self.load, rows)))

    def identities(self, rows: Rows) -> list[str | None]:
        return [digest_of(text) if len(text) >= _TELLING else None for text in for_all(self.load, rows)]

    def notes(self) -> dict[str, str]:
        words = [text.count(" ") + 1 for text in self.items]
        return {"words": f"{min(words):,} to {max(words):,} a note, median {np.median(words):,.0f}"} if words else {}

    def to_sheet(self, rows: Rows) -> dict[str, Any]:
        return {self.column: for_all(self.load, rows)}

    def sheet_options(self, header: Sequence[str]) -> dict[str, Any]:
        return {"text": self.column}


@register(Notes.kind)
@dataclass(frozen=True)
class NoteSchema(FileSchema):
    """Reads sheets with the `column`, text files, folders of them, and strings of several words."""

    default_encoder = "text"
    noun, description = "note", "notes"
    turn = 0  # So that `text=` comes before any files that the sheet lists.
    suffixes, keywords = (".txt",), ("text",)
    column: str = "text"

    @property
    def takes_files(self) -> bool:
        return False

    @property
    def fields(self) -> dict[str, str]:
        return {self.column: "text"}

    @classmethod
    def of_files(cls, files: Sequence[Path], options: Options, keep: object = None) -> Notes:
        notes: list[str | InputError] = []
        for file in files:
            try:
                notes.append(_checked(f'"{file}"', read_text(file, 4 * MAX_CHARACTERS, options.encoding)))
            except InputError as error:
                notes.append(error)
        return Notes(notes)

    @classmethod
    def check_files(cls, source: Notes) -> None:
        for_all(source.load, range(len(source)))

    @classmethod
    def of_arrays(cls, inputs: Any) -> Notes:
        return Notes(for_all(lambda pair: _checked(f"Note {pair[0]}", pair[1]), enumerate(cls.items(inputs))))

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if roles.features:
            return None
        called = [named(options.text, sheet.cells)] if options.text else [n for n in roles.free if loose(n) in _CALLED]
        if not options.text and (not called or options.path or not options.kind):
            return super().claim(sheet, roles, options)
        options.refuse("notes", "path", "categories", "files", "mask", "question", "series", "terms", "ontology")
        column = str(roles.settle("text", called))
        if sheet.text(column).str.fullmatch(r"(?i)\S+\.txt").all():
            raise InputError(f'"{column}" names files. Read them with kind="text" and path="{column}".')
        return Draft.of(cls(column)._of_sheet(sheet), sheet, roles)

    def read(self, x: Any, options: Options) -> Draft:
        given, drafts = self.items(x), []
        # A word or two alone is likelier a mistyped path than a note.
        has_prose = any(_is_text(item) and (len(item.split()) > 2 or not item.isascii()) for item in given)
        for typed, run in groupby(given, lambda item: has_prose and _is_text(item)):
            items = list(run)
            drafts.append(Draft.bare(self.of_arrays(items)) if typed else super().read(items, options))
        return Draft.joined(drafts)

    def read_sheet(self, sheet: Sheet, options: Options) -> Draft:
        """The sheet's notes. A cell of the model's column is text, and is never opened as a file."""
        own = replace(self, column=options.text or self.column)
        roles = Roles(sheet.cells, sheet.name, options)
        if not matching(own.column, sheet.cells) and (options.path or roles.spelled("path")):
            return super().read_sheet(sheet, options)
        return Draft.unlabelled(own._of_sheet(sheet), sheet, options)

    def _of_sheet(self, sheet: Sheet) -> Notes:
        cells = self.cells(sheet, self.column)
        if len(cut := cells.index[cells.str.len() == _EXCEL_CELL]):
            sheet.notes.append(
                f"{counted(len(cut), 'note')} of just {_EXCEL_CELL:,} characters, where Excel cuts a cell off: row "
                f"{', '.join(map(str, cut[:20]))}. Export them again, as CSV or as text files."
            )
        return Notes(for_all(lambda row: _checked(f"Row {row} of {sheet.name}", cells[row]), cells.index), self.column)


def _checked(place: str, text: Any) -> str:
    """The note with single spaces and composed accents. `place` is what a message calls it."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{place} has no text. Fill it in, or leave it out.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{place} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_text(item: Any) -> bool:
    """Whether it is a string that names no file or sheet, nor anything in a folder that exists."""
    if not isinstance(item, str) or is_sheet(Path(item)):
        return False
    path = os.path.expanduser(item)  # noqa: PTH111 - Path raises on long names
    return not os.path.exists(path) and not os.path.isdir(os.path.dirname(path))  # noqa: PTH110, PTH112, PTH120
