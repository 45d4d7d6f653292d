"""The `metamed` command. It parses, calls one verb and prints. Heavy imports wait inside the commands."""

import sys

from metamed.cli.commands import app
from tasksets.errors import InputError


def main() -> None:
    try:
        app(prog_name="metamed")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
