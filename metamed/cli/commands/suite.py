from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import metamed as mm
from metamed.cli.app import app
from metamed.cli.options import Device, Plugins
from tasksets.common.errors import InputError, unknown

_MOST_BYTES = 1_000_000
_SETTINGS: dict[str, Any] = {"data": dict, "learners": list | dict, "protocols": list, "shots": list, "training": dict}
_SETTINGS |= dict.fromkeys(("ways", "count", "seeds"), int)


@app.command()
def suite(
    plan: Annotated[Path, Argument(help="A TOML file that names the learners and the data sets.")],
    *,
    out: Annotated[
        Path, Option(help="The folder for the table and the results. Results that cannot have changed are kept.")
    ],
    device: Device = None,
    plugins: Plugins = None,
) -> None:
    """Run learners on several data sets, within each and leaving each out, and write one table with mean ranks."""
    from metamed.cli import arguments
    from metamed.core import distributed
    from metamed.evaluation.suite import run_suite

    with distributed.command():
        settings = _settings(plan)
        arguments.run_plugins(plugins)
        data = {name: _split(name, entry, plan.parent) for name, entry in settings.pop("data", {}).items()}
        # A plugin may change anything, so nothing that was computed with one is certain.
        table = run_suite(data, settings.pop("learners", ["ridge"]), out, device=device, reuse=not plugins, **settings)
        print(table.round(2).to_string())


def _settings(plan: Path) -> dict[str, Any]:
    import tomllib

    from tasksets.common.text import read_text

    try:
        settings = tomllib.loads(read_text(plan, _MOST_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'"{plan}" is not valid TOML: {error}. Mend it.') from error
    for name, value in settings.items():
        if name not in _SETTINGS:
            raise unknown("setting of a suite", name, _SETTINGS)
        if not isinstance(value, _SETTINGS[name]):
            example = {dict: f"[{name}]", int: f"{name} = 3"}.get(_SETTINGS[name], f"{name} = [...]")
            raise InputError(f'In "{plan}", {name} is of the wrong type. Write it as {example}.')
    return settings


def _split(name: str, entry: Any, folder: Path) -> "tuple[mm.Cohort, mm.Cohort]":
    """Paths start from the plan's folder."""
    from metamed.cli import arguments

    if not isinstance(entry, dict) or not isinstance(entry.get("source"), str):
        raise InputError(f'The data set "{name}" has no source. Write source = "..." under [data.{name}].')
    for keyword in set(entry) - (keywords := {"novel", *signature(mm.Cohort.read).parameters}):
        raise unknown("keyword of a data set", keyword, keywords)
    source, novel = entry.pop("source"), entry.pop("novel", None)
    source = source if source in mm.CATALOG and not (folder / source).exists() else str(folder / source)
    entry |= {keyword: folder / str(entry[keyword]) for keyword in ("files", "ontology") if keyword in entry}
    cohort = arguments.read(source, entry)
    split = cohort.split(classes=novel) if novel else arguments.split(cohort, source, None, None)
    if split is None:
        raise InputError(f'The data set "{name}" names no classes to test on. Write novel = [...] under [data.{name}].')
    return split
