"""The `metamed` command. It parses, calls one verb and prints."""

import sys
from importlib import import_module

from metamed.cli.app import app
from tasksets.common.errors import InputError

for _name in ("demo", "inspect", "train", "evaluate", "adapt", "predict", "suggest", "pretrain", "fetch", "cache"):
    import_module(f"metamed.cli.commands.{_name}")  # The help lists them in this order.


def main() -> None:
    try:
        app(prog_name="metamed")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
