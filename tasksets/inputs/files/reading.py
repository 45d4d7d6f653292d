"""Reading new inputs of any kind that has files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from tasksets.common.errors import InputError
from tasksets.common.options import Options
from tasksets.inputs.base import Draft, Schema, Source, is_path
from tasksets.scans.uploads import Copies, is_upload, without_folders


class PathSchema(Schema, ABC):
    """A kind whose inputs come as files, folders, sheets that list them, open files, or perhaps arrays."""

    @property
    def takes_files(self) -> bool:
        return True

    @classmethod
    @abstractmethod
    def of_files(cls, files: Sequence[Path], options: Options, keep: object = None) -> Source:
        """The source of these files. It must hold on to `keep`, or temporary files are erased too soon."""

    @classmethod
    def check_files(cls, source: Any) -> None:
        """Name all the damaged files of a cohort's source at once. Those to predict fail one by one, when used."""

    @abstractmethod
    def is_listing(self, path: Path) -> bool:
        """Whether the path is that of a sheet or an archive of inputs."""

    @abstractmethod
    def read_listing(self, item: Any, options: Options) -> Draft:
        """The inputs of such a path, or of a DataFrame."""

    @abstractmethod
    def read_files(self, paths: list[Any], options: Options) -> Draft:
        """The inputs in these files and folders."""

    def read_arrays(self, x: Any, options: Options) -> Source:
        """The inputs in memory, given as one batch or as a list."""
        raise InputError(f"This model takes {self.description}. Give files, folders, or a sheet that lists them.")

    def read(self, x: Any, options: Options) -> Draft:
        items = self.items(x)
        if all(map(is_upload, items)):
            copies = Copies(items)
            with without_folders(copies.files):
                self.check_files(source := self.of_files(copies.files, options, copies))
            return Draft(source, pd.DataFrame({"path": [file.name for file in copies.files]}))
        if all(is_path(item) or isinstance(item, pd.DataFrame) for item in items):
            return self.read_paths(items, options)
        if any(is_path(item) or is_upload(item) for item in items):
            raise InputError("The inputs are a mix of paths, open files or arrays. Give one kind at a time.")
        return Draft.bare(self.read_arrays(x if items[0] is x else items, options))

    def read_paths(self, items: list[Any], options: Options) -> Draft:
        """The inputs of files, folders and listings, in the order given."""
        drafts = []
        for listings, run in groupby(items, lambda item: not is_path(item) or self.is_listing(Path(item))):
            if listings:
                drafts += [self.read_listing(item, options) for item in run]
            else:
                drafts.append(self.read_files(list(run), options))
        return Draft.joined(drafts)
