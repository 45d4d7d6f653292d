"""The `metamed` command. It parses, calls one verb and prints."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from io import TextIOWrapper

from metamed.cli.app import app, tell
from metamed.core.output import PrivateModelWarning
from tasksets.common.errors import InputError

for _name in ("demo", "inspect", "training", "evaluating", "adapting", "answering", "labelling", "upkeep"):
    import_module(f"metamed.cli.commands.{_name}")  # The help lists their commands in this order.


def main() -> None:
    atexit.register(gc.freeze)  # Or Python's exit spends half a second looking for garbage among torch's objects.
    if isinstance(sys.stdout, TextIOWrapper):  # On Windows, a pipe would otherwise get the local code page.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings(action="always", category=PrivateModelWarning):
            warnings.showwarning = lambda message, *_, **__: tell(message)
            app(prog_name="metamed")
    except InputError as error:
        tell(error)
        sys.exit(2)
