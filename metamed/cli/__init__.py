"""The `metamed` command. It parses, calls one verb and prints."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from io import TextIOWrapper

from metamed.cli.app import app
from metamed.core.output import PrivateModelWarning
from tasksets.common.errors import InputError

_COMMANDS = """demo inspect train repeat evaluate suite adapt predictors.update predictors.calibrate predictors.predict
predictors.explain predictors.export predictors.serve search suggest pretrain fetch cache"""
for _name in _COMMANDS.split():
    import_module(f"metamed.cli.commands.{_name}")  # The help lists them in this order.


def main() -> None:
    atexit.register(gc.freeze)  # Or Python's exit spends half a second looking for garbage among torch's objects.
    if isinstance(sys.stdout, TextIOWrapper):  # On Windows, a pipe would otherwise get the local code page.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", PrivateModelWarning)
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            app(prog_name="metamed")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
