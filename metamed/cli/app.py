"""The application, the two decorators by which commands join it, and the form of their help."""

import functools
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand

from metamed.cli.options import LISTS, READING, Plugins, split_commas
from tasksets.common.errors import InputError


class _Command(TyperCommand):
    """Its help names each value after its option, where Typer's would give the Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        return [*(_spelled(each) if each.required else f"[{_spelled(each)}]" for each in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            title = "Reading the data" if each.name in READING else f"{each.param_type_name.capitalize()}s"
            sections[title].append((_spelled(each), _described(each)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + "..." * (parameter.nargs != 1)
    names = " / ".join(parameter.opts + parameter.secondary_opts)
    return names if parameter.is_flag else f"{names} {parameter.metavar or names.split('-')[-1].upper()}"


def _described(parameter: Any) -> str:
    if parameter.required and parameter.param_type_name == "option":
        return f"{parameter.help} Required."
    default = parameter.opts[0] if parameter.default is True else parameter.default
    return f"{parameter.help} Default: {default}." if default else parameter.help


app = Typer(
    help="Few-shot meta-learning for medicine. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)
command = app.command(cls=_Command)


@app.callback(invoke_without_command=True)
def _options(version: bool = Option(False, "--version", help="Show the version and exit.")) -> None:
    if version:
        from importlib import metadata

        print("metamed", metadata.version("metamed"))
        raise Exit


def data_command(function: Callable[..., None]) -> Callable[..., None]:
    """A `command` that also takes `--plugin`, and an option for each keyword of `Cohort.read`.

    The plugins are run before the function. Its last parameter, `reading`, gets the keywords that were given.
    """

    @functools.wraps(function)
    def run(plugin: list[Path] | None, **given: Any) -> None:
        run_plugins(plugin)
        reading = {
            name: split_commas(value) if name in LISTS else value for name in READING if (value := given.pop(name))
        }
        function(**given, reading=reading)

    *parameters, _ = signature(function).parameters.values()
    parameters.append(Parameter("plugin", Parameter.KEYWORD_ONLY, default=None, annotation=Plugins))
    for name, text in READING.items():
        kind = list[str] if name in LISTS else str
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=Option(None, help=text), annotation=kind))
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return command(run)


def run_plugins(files: list[Path] | None) -> None:
    for file in files or []:
        if not file.is_file():
            raise InputError(f"There is no plugin file {file}. Check the path.")
        runpy.run_path(str(file), run_name=file.stem)


def tell(*lines: object) -> None:
    """Print to the standard error, since the standard output may be a table that is piped on."""
    for line in lines:
        print(line, file=sys.stderr)
