"""The one error that users' files and settings raise, and help in wording it."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A fault in a user's files or settings. The message names the cause and the remedy."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """The names in quotes, cut off after `most` with a count of the rest."""
    quoted = [f'"{name}"' for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 patient" and "1,200 patients"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the closest one suggested."""
    options = sorted(choices)
    close = difflib.get_close_matches(str(name), options, n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    return InputError(f'There is no {what} "{name}".{hint} The choices are {listed(options, 20) or "none"}.')


def optional(module: str, what: str, extra: str) -> Any:
    """An optional library, which `what` need and which metamed's `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{what} need {module}. Run pip install "metamed[{extra}]".') from error
