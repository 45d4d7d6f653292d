"""Repeating a training run from its folder."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from metamed.cli.app import app
from metamed.core.output import replacing
from tasksets.common.errors import InputError

_COMMAND = "command.json"  # It holds paths, so it lies in the run folder, which only its owner can read.


def note_command(run: Path, record: dict[str, Any]) -> None:
    """Keep this process's command in the run folder, with the record of what it did."""
    with replacing(run / _COMMAND) as scratch:
        scratch.write_text(json.dumps({"folder": str(Path.cwd()), "words": sys.argv[1:], "record": record}), "utf-8")


@app.command()
def repeat(
    run: Annotated[Path, Argument(help="The .run folder that `metamed train` wrote.")],
    out: Annotated[Path, Option(help="The new learner's file.")],
) -> None:
    """Train again with a run's command, and say whether its data, versions and results are the same."""
    from metamed.storage.provenance import folder_beside

    if not (run / _COMMAND).is_file():
        raise InputError(f"{run} has no {_COMMAND}. Name the folder of a finished `metamed train`.")
    first, out = json.loads((run / _COMMAND).read_text("utf-8")), out.absolute()
    if not Path(first["folder"]).is_dir():
        raise InputError(f"The run was started in {first['folder']}, which is gone. Mend that path in {_COMMAND}.")
    sys.argv[1:] = [*first["words"], "--out", str(out)]  # Of two values for an option, the last counts.
    with contextlib.chdir(first["folder"]):
        app(sys.argv[1:], standalone_mode=False)
    second = json.loads((folder_beside(out) / _COMMAND).read_text("utf-8"))["record"]
    for key, what in {"data": "data", "versions": "versions", "stages": "validation results"}.items():
        print(f"The {what}: {'the same' if first['record'][key] == second[key] else 'different'}.")
