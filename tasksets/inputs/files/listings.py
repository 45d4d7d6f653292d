"""Finding the files of recordings, notes and slides in sheets and in folders."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from tasksets.common.errors import InputError, listed
from tasksets.common.faults import for_all
from tasksets.common.formats import SUFFIXES, files_under
from tasksets.common.options import Options
from tasksets.inputs.base import Draft, existing
from tasksets.inputs.files.folders import classes_of
from tasksets.inputs.files.paths import folder_of, named_files
from tasksets.inputs.files.reading import PathSchema
from tasksets.inputs.schema import text_columns
from tasksets.sheets.columns import Roles, loose
from tasksets.sheets.sheet import Sheet, is_sheet

_MOST_BESIDE = 5  # Files of data, annotations and the like for each input.


class FileSchema(PathSchema):
    """A kind of input that has one file for each sample. A subclass defines `of_files`.

    Attributes:
        suffixes: The endings of its files' names. A sheet or a folder of such files is of this kind.
        shared_suffixes: Endings that other kinds have too, and which count only with `kind=`.
        spellings: What a column of its files may be called, beside "path" and "file".
    """

    turn = 1
    shared_suffixes: ClassVar[tuple[str, ...]] = ()
    spellings: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def samples_among(cls, files: list[Path]) -> list[Path]:
        """The files of a folder that are samples, and no mere parts of one."""
        return files

    @classmethod
    def claim(cls, sheet: Sheet, roles: Roles, options: Options) -> Draft | None:
        if roles.features or "terms" in roles.taken:
            return None
        if not (column := cls._column(sheet, roles, options, certain=bool(options.kind))):
            return None
        options.refuse(cls.description, "categories", "ontology", "mask", "question", "series")
        files = named_files(sheet, column, options, cls._all_suffixes())
        found = text_columns({"path": list(map(str, files))}, sheet.cells.index)
        cls.check_files(source := cls.of_files(files, options))
        return Draft(source, sheet.cells, sheet.name, roles.taken, found, sheet.notes, folder_of(sheet, options))

    @classmethod
    def claim_path(cls, path: Path, options: Options) -> Draft | None:
        if not path.is_dir():
            if path.name.lower().endswith(cls.suffixes) and not is_sheet(path):
                raise InputError(f'"{path}" is one {cls.noun}. Give a sheet that lists them, or class folders.')
            return None
        if not options.kind and not cls._fills(path):
            return None
        options.refuse(f"a folder of {cls.description}", "features", "path", "mask", "question", "raters", "text")
        folder = Path(os.path.abspath(path))  # noqa: PTH100 - keeps links
        files = cls._under(folder)
        labels, table = classes_of(files, folder)
        found = text_columns({"path": list(map(str, files)), "label": labels}, table.index)
        cls.check_files(source := cls.of_files(files, options))
        return Draft(source, table, f'"{folder}"', found=found, folder=folder)

    def is_listing(self, path: Path) -> bool:
        return is_sheet(path) and not path.name.lower().endswith(self._all_suffixes())

    def read_files(self, paths: list[Any], options: Options) -> Draft:
        files = [file for found in for_all(self._files, paths) for file in found]
        return Draft(self.of_files(files, options), pd.DataFrame({"path": list(map(str, files))}))

    def read_listing(self, item: Any, options: Options) -> Draft:
        return self.read_sheet(self.sheet(item, options), options)

    def read_sheet(self, sheet: Sheet, options: Options) -> Draft:
        if not (column := self._column(sheet, Roles(sheet.cells, sheet.name, options), options, certain=True)):
            raise InputError(
                f"This model takes {self.description}, and {sheet.name} has none among {listed(sheet.cells)}. "
                'Call their column "path".'
            )
        files = named_files(sheet, column, options, self._all_suffixes(), keep_missing=True)
        draft = Draft.unlabelled(self.of_files(files, options), sheet, options)
        draft.table = draft.table.assign(path=list(map(str, files)))
        return draft

    @classmethod
    def _all_suffixes(cls) -> tuple[str, ...]:
        return (*cls.suffixes, *cls.shared_suffixes)

    @classmethod
    def _column(cls, sheet: Sheet, roles: Roles, options: Options, certain: bool) -> str | None:
        """The column of files. Unless the kind is `certain`, a sheet that may list pictures is left to them."""
        suffixes, folder = cls._all_suffixes() if certain else cls.suffixes, folder_of(sheet, options)
        given, spelled = roles.taken.get("path"), roles.spelled("path")
        columns = [given] if given else roles.free
        called = [name for name in columns if given or name in spelled or loose(name) in cls.spellings]

        def first(name: str) -> str:
            return str(sheet.cells[name].iloc[0])

        def exists(name: str, suffix: str = "") -> bool:
            return os.path.isfile(folder / f"{first(name)}{suffix}")  # noqa: PTH113 - Path.is_file raises on long names

        # Looking into every column would slow the reading of a wide table.
        likely = [name for name in columns if certain or name in called or re.search("file|path", loose(name))]
        found = [name for name in likely if first(name).lower().endswith(suffixes)]
        found = found or [name for name in called if any(exists(name, suffix) for suffix in suffixes)]
        if certain:
            return roles.settle("path", [name for name in found if name in called] or found or called)
        found = [name for name in found if name in called or exists(name)]
        others = (name in spelled or first(name).lower().endswith(SUFFIXES) for name in columns if name not in found)
        return roles.settle("path", found) if found and not any(others) else None

    @classmethod
    def _fills(cls, folder: Path) -> bool:
        """Whether its files are mainly of this kind, and none is a picture."""
        own = others = 0
        for _, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            if any(name.lower().endswith(SUFFIXES) or name.upper() == "DICOMDIR" for name in names):
                return False
            here = sum(name.lower().endswith(cls.suffixes) for name in names)
            own, others = own + here, others + len(names) - here
        return own > 1 and others <= _MOST_BESIDE * own

    @classmethod
    def _under(cls, folder: Path) -> list[Path]:
        files = [file for file in files_under(folder) if file.name.lower().endswith(cls._all_suffixes())]
        if not files:
            raise InputError(f'"{folder}" holds no {cls.description} ({", ".join(cls._all_suffixes())}). Check it.')
        return cls.samples_among(files)

    def _files(self, item: Any) -> list[Path]:
        """The files that a path, with or without its suffix, stands for. A missing one fails when it is read."""
        path = Path(item).expanduser().absolute()
        for found in filter(os.path.exists, (Path(f"{path}{suffix}") for suffix in ("", *self.suffixes))):
            return self._under(found) if found.is_dir() else [found]
        return [path if path.name.lower().endswith(self.suffixes) else existing(item)]
