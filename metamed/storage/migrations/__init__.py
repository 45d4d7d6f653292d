"""Steps from one format's values to the next's.

A step is a module here called `format<N>_<subject>.py`, with a function `migrate(kind, values) -> values` that takes a
file of format N towards format N + 1. `kind` is "learner", "predictor" or "encoder", and `values` holds the file's
tensors and JSON under one set of names. A step is pure, and imports nothing else of metamed's, since that will change.
The steps of one format do not depend on each other. `retired/` has the classes that only older files name.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

MODELS = ("learner", "predictor", "encoder")


def migrated(version: int, kind: str, values: dict[str, Any]) -> dict[str, Any]:
    """The values of a file of format `version`, in today's format."""
    names = (each.name for each in iter_modules(__path__) if not each.ispkg)
    steps = sorted((int(name.split("_")[0].removeprefix("format")), name) for name in names)
    for start, name in steps if kind in MODELS else ():
        if start >= version:
            values = import_module(f"{__name__}.{name}").migrate(kind, values)
    return values
