"""Finding the files that a sheet names."""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from tasksets.common.errors import InputError, counted, listed
from tasksets.common.formats import SUFFIXES, files_under
from tasksets.common.options import Options
from tasksets.sheets.sheet import Sheet

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def folder_of(sheet: Sheet, options: Options) -> Path:
    """The folder that a sheet's paths start from."""
    return Path(options.files).expanduser().absolute() if options.files else sheet.folder


def named_files(
    sheet: Sheet, column: str, options: Options, suffixes: tuple[str, ...] = SUFFIXES, keep_missing: bool = False
) -> list[Path]:
    """The file or folder that each row names. See `locate`."""
    names = sheet.text(column)
    if len(empty := names.index[names.isna()]):
        rows = ", ".join(map(str, empty[:20]))
        raise InputError(f'{sheet.name} names no file in "{column}" at row {rows}. Fill in or remove each such row.')
    paths = locate(names, folder_of(sheet, options), sheet.name, suffixes, keep_missing)
    return [paths[name] for name in names]


def locate(
    names: pd.Series, folder: Path, sheet_name: str, suffixes: tuple[str, ...] = SUFFIXES, keep_missing: bool = False
) -> dict[str, Path]:
    """The file or folder for each name, which may lack one of the `suffixes`. One error lists all missing ones.

    With `keep_missing`, and if any is found, a missing one keeps its path, and fails by itself when it is read.
    """
    finder = _Finder(Path(os.path.abspath(folder)), suffixes)  # noqa: PTH100 - resolving would replace links' names
    rows = {name: row for row, name in names.dropna().drop_duplicates().items()}
    found = {name: finder.find(name) for name in rows}
    missing = [f'"{name}" (row {row})' for name, row in rows.items() if not found[name]]
    if missing and not (keep_missing and any(found.values())):
        shown = ", ".join(missing[:100]) + (" and more" if len(missing) > 100 else "")
        whole = "" if any(found.values()) else f', or if "{names.name}" names no files, ignore= it'
        raise InputError(
            f'{sheet_name} lists {counted(len(missing), "file")} not found under "{folder}": {shown}. '
            f"Mend or remove those rows, or give the folder of the files with files={whole}."
        )
    owners: dict[Path, str] = {}
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(
                f'"{name}" in row {rows[name]} of {sheet_name} could be {listed(paths, 4)}. '
                "Write its folder and extension in the sheet, or give the folder with files=."
            )
        if paths and name in finder.moved and (other := owners.setdefault(paths[0], name)) != name:
            raise InputError(
                f'{sheet_name} lists "{other}" and "{name}", and the only file for both is "{paths[0]}". '
                "Copy the files with their folders."
            )
    return {name: paths[0] if paths else finder.folder / name for name, paths in found.items()}


def _parts(name: str) -> tuple[str, ...]:
    # Windows and macOS ignore case, and macOS stores accents apart.
    return tuple(unicodedata.normalize("NFC", name).casefold().replace("\\", "/").strip("/").split("/"))


@dataclass
class _Finder:
    """Finds what a name could mean under a folder. `moved` collects the absolute paths that were sought there."""

    folder: Path
    suffixes: tuple[str, ...]
    moved: set[str] = field(default_factory=set)

    def find(self, name: str) -> list[Path]:
        written = os.path.normpath(name.replace("\\", "/").removeprefix("file://"))
        written = written.replace("\\", "/")  # On Windows, normpath has put backslashes back.
        path = self.folder / written
        if os.path.exists(path) and written != ".":  # noqa: PTH110 - Path.exists raises where a name is too long
            return [path]
        outside = written.startswith("..") or _ABSOLUTE.match(written)
        if outside and (beside := list(filter(os.path.isfile, (Path(f"{path}{suffix}") for suffix in self.suffixes)))):
            return beside
        wanted = _parts(written)
        candidates = self._by_name.get(wanted[-1], [])
        if _ABSOLUTE.match(written):
            # Written on another machine: all of the file's place under the folder must end the path.
            fits = [
                (len(place), file) for place, file in candidates if wanted[-len(place) - 1 : -1] == place or not place
            ]
            self.moved.add(name)
        else:
            # The folders that are written must all be there: benign/1.png is never malignant/1.png.
            folders, root = wanted[:-1], _parts(str(self.folder))
            fits = [
                (int(place == folders != ()), file)
                for place, file in candidates
                if not folders or (root + place)[-len(folders) :] == folders
            ]
        best = max((merit for merit, _ in fits), default=0)
        return [file for merit, file in fits if merit == best]

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        """Files by their names with and without extension, and folders by theirs, each with the folders above it."""
        index = defaultdict(list)
        start, files = len(str(self.folder)), files_under(self.folder)
        for file in files:
            *place, name = _parts(str(file)[start:])
            stem = next((name.removesuffix(suffix) for suffix in self.suffixes if name.endswith(suffix)), name)
            for key in {name, stem}:
                index[key].append((tuple(place), file))
        names = set(index)
        for folder in dict.fromkeys(file.parent for file in files):
            *place, name = _parts(str(folder)[start:])
            if name not in names:
                index[name].append((tuple(place), folder))
        return index
