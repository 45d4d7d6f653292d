"""Turning what decoders raise, warn of and log into errors that name the file."""

import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tasksets.common.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_IGNORE = ("ignore", None, Warning, re.compile(r"(PIL|pydicom|nibabel|tifffile|highdicom|edfio)(\.|$)"), 0)
_LOGGERS = tuple(map(logging.getLogger, ("nibabel.global", "pydicom", "tifffile", "imagecodecs")))


def damaged(path: Path, detail: object) -> InputError:
    return InputError(f'"{path}" is damaged or cut short ({detail}). Copy or export it again.')


@contextmanager
def decoding(path: Path) -> Iterator[list[str]]:
    """Keep the libraries quiet about flaws that they mend, and name `path` in what they raise.

    Yields the messages that they log meanwhile.
    """
    thread, logged = threading.get_ident(), []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            logged.append(record.getMessage())
        return record.thread != thread

    # `catch_warnings` swaps the whole list, which threads undo for each other. One entry per caller is safe.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE)
    for logger in _LOGGERS:
        logger.addFilter(keep)
    try:
        yield logged
    except (InputError, MemoryError, ImportError):
        raise
    except FileNotFoundError as error:
        raise InputError(f'"{error.filename or path}" does not exist. Check the path.') from error
    except PermissionError as error:
        raise InputError(f'"{error.filename or path}" may not be read. Check its permissions.') from error
    except Exception as error:  # Decoders raise all kinds on bad bytes, from struct.error to SyntaxError.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise damaged(path, lines[-1].strip(" .")[:200]) from error
    finally:
        if _IGNORE in filters:
            filters.remove(_IGNORE)
        for logger in _LOGGERS:
            logger.removeFilter(keep)


def for_all(read: Callable[[Item], Result], items: Iterable[Item], task: str = "") -> list[Result]:
    """`read` of every item, going on past bad files so that one error names them all. `task` titles a bar."""
    from tqdm import tqdm

    results, faults = [], []
    for item in tqdm(items, task, disable=None, leave=False, delay=1) if task else items:
        try:
            results.append(read(item))
        except InputError as error:
            faults.append(error)
    raise_together(faults)
    return results


def raise_together(faults: list[InputError]) -> None:
    """Raise one error that names all of these, if there are any."""
    if len(messages := dict.fromkeys(map(str, faults))) > 1:
        raise InputError("\n  ".join([f"{len(messages):,} inputs cannot be read:", *messages]))
    if faults:
        raise faults[0]


def faults_of(attempt: Callable[[Item], object], items: Iterable[Item]) -> dict[Item, str]:
    """The message for each item on which `attempt` raises an `InputError`."""
    faults = {}
    for item in items:
        try:
            attempt(item)
        except InputError as error:
            faults[item] = str(error)
    return faults
