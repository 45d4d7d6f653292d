"""What the catalog knows of a data set, and how it fetches one."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tasksets.cohort import Cohort
from tasksets.common.cache import cache_folder
from tasksets.common.errors import InputError
from tasksets.common.options import Options


@dataclass(frozen=True)
class Entry:
    """A data set that `Cohort.read` knows by name.

    Attributes:
        splits: The classes of each part of the standard split; empty where there are too few, or `rule` decides.
        rule: Chooses the classes to hold out, for a data set whose classes change from release to release.
        downloads: Whether it is fetched on first use. If not, `files=` names the folder of the publisher's files.
    """

    name: str
    summary: str
    licence: str
    citation: str
    read: Callable[[Options], Cohort] = field(repr=False)
    splits: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    rule: Callable[[Cohort], tuple[str, ...]] | None = field(default=None, repr=False)
    downloads: bool = True

    @property
    def novel(self) -> tuple[str, ...]:
        """The classes that `splits` holds out."""
        return self.splits.get("test", ())

    def novel_in(self, cohort: Cohort) -> tuple[str, ...]:
        """The classes of the standard split to hold out, among those that `cohort` has."""
        return self.rule(cohort) if self.rule else tuple(name for name in self.novel if name in cohort.classes)


def hold_out(classes: tuple[str, ...], novel: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    return {"train": tuple(name for name in classes if name not in novel), "test": novel} if novel else {}


def own_folder(name: str, options: Options, contents: str) -> Path:
    """The folder of a data set that the user must download."""
    if options.files is None or not (folder := Path(options.files).expanduser().absolute()).is_dir():
        raise InputError(f'"{name}" is not downloaded for you. Give files= the folder that holds {contents}.')
    return folder


def fetch(url: str, name: str, md5: str, options: Options) -> Path:
    """The publisher's file, from `files=` or the cache, or else downloaded. It has its name only once it is whole.

    `url` has a field `{file}` for its name.
    """
    import pooch

    url = url.format(file=name)
    if options.files is not None:
        file = Path(options.files).expanduser() / name
        if not file.is_file():
            raise InputError(f'"{options.files}" does not hold "{name}". Download it from {url}, or leave files= out.')
        if pooch.file_hash(str(file), "md5") != md5:
            raise InputError(f'"{file}" does not have the publisher\'s checksum. Download it again from {url}.')
        return file
    folder = cache_folder() / "datasets"
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=60)
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", name, folder, downloader=downloader))
    except ValueError as error:
        raise InputError(f'The download of "{name}" does not have the publisher\'s checksum. Try again.') from error
    except OSError as error:  # Those of requests are among them.
        raise InputError(
            f'"{name}" could not be downloaded ({type(error).__name__}). Try again, or fetch {url} on another machine '
            "and give files= the folder that you put it in."
        ) from error
